"""kubectl's habits, shown with `discover` against a stand-in for the API server."""

import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from kueue_usher.cli.main import app
from kueue_usher.kube.kubeconfig import find_context
from tests.unit.commands.discover.nodes import CLUSTERS

ANSWERS = {
    "Bearer admin": (200, json.dumps({"items": CLUSTERS["amd"]})),
    "Bearer guest": (403, json.dumps({"message": 'User "guest" cannot list resource "nodes"'})),
    "Bearer proxy": (200, "<html>Please sign in</html>"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = ANSWERS.get(self.headers["Authorization"], (401, "{}"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def port():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def write_config(tmp_path, port):
    def write(user, name="main", port=port, namespace=None):
        config = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return str(tmp_path / name)

    return write


def discover(kubeconfig, *args):
    return CliRunner().invoke(
        app, ["discover", *args], env={"KUBECONFIG": kubeconfig}, catch_exceptions=False
    )


def plugin(code):
    api_version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": api_version, "command": sys.executable, "args": ["-c", code]}}


def assert_one_line(result, *words):
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert [word for word in ("error: ", *words) if word not in line] == [], line


def test_an_exec_plugin_gives_the_token(write_config):
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    user = plugin(f"print({json.dumps(credential | {'status': {'token': 'admin'}})!r})")
    assert "MI300X" in discover(write_config(user)).stdout


def test_the_first_file_chooses_the_context_unless_the_flag_does(write_config):
    files = [write_config({"token": "admin"}, "a", namespace="vision"), write_config({"token": "guest"}, "b")]
    both = os.pathsep.join(files)
    assert discover(both).exit_code == 0
    assert_one_line(discover(both, "--context", "b"), "guest")
    assert discover(files[1], "--kubeconfig", files[0]).exit_code == 0
    assert [find_context(both, context).namespace for context in (None, "b")] == ["vision", "default"]


@pytest.mark.parametrize(
    ("user", "words"),
    [
        pytest.param({"token": "guest"}, ['cannot list resource "nodes"', "admin"], id="forbidden"),
        pytest.param({"token": "expired"}, ["log in again"], id="unauthorized"),
        pytest.param({"token": "proxy"}, ["answer is unreadable", "--kubeconfig"], id="not an API server"),
        pytest.param(plugin("exit(3)"), ["plugin", "exited with status 3"], id="plugin fails"),
        pytest.param(plugin("print('hello')"), ["credentials", "JSON"], id="plugin babbles"),
        pytest.param(
            {"exec": {"apiVersion": "v1", "command": "no-such-login", "installHint": "Get it\nfrom IT"}},
            ["no-such-login is not installed", "Get it from IT"],
            id="no plugin",
        ),
        pytest.param({"as-groups": "a"}, ["mend the cluster or the user", "as-groups"], id="malformed"),
    ],
)
def test_a_refusal_is_one_line(write_config, user, words):
    assert_one_line(discover(write_config(user)), *words)


def test_an_unreachable_cluster_is_one_line(write_config):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert_one_line(discover(write_config({}, port=deaf.getsockname()[1])), "cannot reach the API server")


def test_a_wrong_kubeconfig_is_one_line(write_config, tmp_path):
    assert_one_line(discover(write_config({}), "--context", "mian"), 'did you mean "main"')
    assert_one_line(discover(str(tmp_path / "absent")), "no such kubeconfig")
    assert_one_line(discover(str(tmp_path)), "cannot read it")
    (tmp_path / "list").write_text("- 1")
    assert_one_line(discover(str(tmp_path / "list")), "not a kubeconfig")
