"""The time to create a pod through the API server, with each kind of admission."""

import base64
import http.client
import json
import random
import ssl
import statistics
import time
from contextlib import closing

from bench.load import WrongAnswerError, exchange
from bench.nodes import build_nodes
from bench.report import at_most, in_ms, write_table
from bench.samples import FLYTE, LAUNCH_NODES, SKYPILOT, fill, list_launch_pods, number_runs
from bench.stage import ADMISSION, select_namespace, set_stage
from bench.traffic import Traffic
from kueue_usher import keys
from tests.harness import MUTATING_ADMISSION_POLICY, eventually, loopback

MAX_OVER_FLOOR = 1.15
MAX_OVER_LATER = 1.5
WARM_UP_RUNS = 3
WAYS = ("No admission", "MutatingAdmissionPolicy", "Floor", "Floor, as ours", "kueue-usher")
NONE, POLICY, FLOOR, REPLAY, OURS = WAYS


def run(sizes):
    with set_stage(apiserver_flags=MUTATING_ADMISSION_POLICY) as stage:
        stage.create_all(build_nodes())
        namespaces = {
            NONE: stage.cluster.make_namespace(managed=False),
            POLICY: _make_policy_namespace(stage),
            FLOOR: stage.make_floor_namespace(),
            OURS: stage.make_namespaces(1)[0],
        }
        sky = _time_ways(stage, namespaces, SKYPILOT, sizes.created_pods // LAUNCH_NODES)
        flyte = _time_ways(stage, namespaces, FLYTE, sizes.created_pods)
        (crowded,) = stage.make_namespaces(1)
        stage.create_all((fill(FLYTE.load(), run) for run in number_runs(sizes.other_pods)), crowded)
        among = _time_ways(stage, namespaces | {OURS: crowded}, SKYPILOT, sizes.created_pods // LAUNCH_NODES)

    rows = [_summarise(SKYPILOT.title, sky), _summarise(FLYTE.title, flyte)]
    first_pods = write_table(
        "A launch's first pod",
        "It waits while kueue-usher looks the launch up. The launches stay in their namespace.",
        ("Other pods in the namespace", "First pod", "Later pods", "Times the later"),
        [_compare_first(0, sky[OURS]), _compare_first(sizes.other_pods, among[OURS])],
    )
    method = (
        "The median time from request to response, for one client. Each kind of admission has a namespace, "
        f"and they take turns pod by pod. SkyPilot's pods come in launches of {LAUNCH_NODES} after their "
        "Services. Kueue's own webhooks are not installed. "
        "The floor as ours has our matchConditions, and replays our patch."
    )
    header = ("Object", "Pods", *WAYS, "Times the floor", "Times the floor as ours")
    return first_pods + "\n" + write_table("Pod creation", method, header, rows)


def _compare_first(others, times):
    first = statistics.median(times[::LAUNCH_NODES])
    later = statistics.median(each for place, each in enumerate(times) if place % LAUNCH_NODES)
    return (f"{others:,}", in_ms(first, 1), in_ms(later, 1), at_most(first / later, MAX_OVER_LATER))


def _summarise(title, times):
    medians = {way: statistics.median(times[way]) for way in WAYS}
    return (
        title,
        len(times[OURS]),
        *(in_ms(each, 1) for each in medians.values()),
        at_most(medians[OURS] / medians[FLOOR], MAX_OVER_FLOOR),
        f"{medians[OURS] / medians[REPLAY]:.2f}",
    )


def _list_pods(sample):
    return list_launch_pods(sample.load()) if sample is SKYPILOT else [sample.load()]


def _time_ways(stage, namespaces, sample, runs):
    replay = _make_replay_namespace(stage, namespaces[OURS], sample, _list_pods(sample)[0])
    return time_runs(stage, namespaces | {REPLAY: replay}, sample, runs)


def time_runs(stage, namespaces, sample, runs, counting=(OURS,)):
    """`namespaces` has one for each way of admission. Those that are `counting` get a launch's Services."""
    plane, order, pods = stage.cluster.control_plane, random.Random(0), _list_pods(sample)
    headers = dict(plane.headers) | {"Content-Type": "application/json"}
    tls = ssl.create_default_context(cafile=plane.pki.ca)
    times = {way: [] for way in namespaces}
    # Not the harness's client, whose own work on JSON would be timed too and would shrink the ratios.
    with closing(http.client.HTTPSConnection(loopback.LOCALHOST, plane.port, timeout=60, context=tls)) as api:
        for run in number_runs(WARM_UP_RUNS + runs):
            if sample is SKYPILOT:
                for way in counting:
                    stage.create_services(namespaces[way], run)
                time.sleep(0.1)  # About as long as SkyPilot takes to go on to its pods.
            for pod in pods:
                body = json.dumps(fill(pod, run)).encode()
                for way in order.sample([*namespaces], len(namespaces)):
                    started = time.perf_counter()
                    api.request("POST", f"/api/v1/namespaces/{namespaces[way]}/pods", body, headers)
                    response = api.getresponse()
                    answer = response.read()
                    times[way].append(time.perf_counter() - started)
                    is_grouped = sample is SKYPILOT and way in (REPLAY, *counting)
                    _check(way, response, json.loads(answer), is_grouped)
    return {way: each[WARM_UP_RUNS * len(pods) :] for way, each in times.items()}


def _check(way, response, answer, is_grouped):
    labels, warning = answer["metadata"].get("labels", {}), response.getheader("Warning")
    is_right = (keys.QUEUE_LABEL in labels, keys.GROUP_LABEL in labels) == (way != NONE, is_grouped)
    if response.status != 201 or warning or not is_right:
        raise WrongAnswerError(f"{way}: {response.status} {answer.get('message') or warning or labels}")


def _make_replay_namespace(stage, ours, sample, pod):
    (response,), _ = exchange(stage.ours, Traffic(stage, sample, [ours]).build(1))
    name = sample.title.split()[0].lower()
    (stage.cluster.folder / f"{name}.patch").write_bytes(base64.b64decode(response["patch"]))
    conditions = stage.release.find("MutatingWebhookConfiguration")["webhooks"][0]["matchConditions"]
    return stage.make_floor_namespace(f"/replay/{name}", pod, matchConditions=conditions)


def _make_policy_namespace(stage):
    """Return a namespace in which the API server itself adds the label that the floor does."""
    namespace = stage.cluster.make_namespace(managed=False)
    header = {"apiVersion": f"{ADMISSION}/v1beta1", "metadata": {"name": namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    path = "/metadata/labels/" + keys.QUEUE_LABEL.replace("/", "~1")
    patch = {"expression": f'[JSONPatch{{op: "add", path: "{path}", value: "main"}}]'}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": select_namespace(namespace)},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": patch}],
    }
    stage.cluster.create(header | {"kind": "MutatingAdmissionPolicy", "spec": policy})
    stage.cluster.create(
        header | {"kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": namespace}}
    )
    eventually(lambda: stage.is_admitting(namespace))
    return namespace
