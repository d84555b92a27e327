"""Cleaning up in etcd itself. Watchers see the usual deletions, and the API server is spared most work."""

import base64
import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit


def erase(url, resources, namespace):
    """Delete a namespace's objects of these resources, in that order. Return how many there were."""
    ranges = [{"request_range": _select(each, namespace) | {"keys_only": True}} for each in resources]
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=90)) as connection:
        found = _call(connection, "txn", {"success": ranges})["responses"]
        keys = [each["key"] for answer in found for each in answer["response_range"].get("kvs", ())]
        for key in keys:  # One at a time, since Kubernetes expects each change to have its own revision.
            _call(connection, "deleterange", {"key": key})
    return len(keys)


def _select(resource, namespace):
    group = resource.api_version.rpartition("/")[0]
    folder = f"{group}/{resource.plural}" if "." in group else resource.plural
    start, end = (f"/registry/{folder}/{namespace}{last}".encode() for last in "/0")  # "0" follows "/".
    return {"key": base64.b64encode(start).decode(), "range_end": base64.b64encode(end).decode()}


def _call(connection, method, body):
    connection.request("POST", f"/v3/kv/{method}", json.dumps(body))
    response = connection.getresponse()
    answer = json.load(response)
    if response.status != 200:
        raise OSError(f"etcd answered {response.status}: {answer}")
    return answer
