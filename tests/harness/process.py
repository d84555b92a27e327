"""Child processes that log to a file and never outlive us."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness.forks import FORKED, Fork
from tests.harness.waiting import eventually

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# Linux sends that signal when the *thread* that started a child ends, so one lasting thread starts them all.
_parent = ThreadPoolExecutor(1, "parent")


class ProcessError(Exception):
    """A program failed. The message ends with its output."""


def die_with_parent():
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def build_environment(extra=None):
    """Ours, less whatever would point a child at the developer's own cluster, settings or proxy."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KUBE", "HELM_", "USHER_", "ETCD_")) and not name.lower().endswith("_proxy")
    }
    return inherited | {name: str(value) for name, value in (extra or {}).items()}


def run(command, *, env=None, input=None, check=True, timeout=180):
    """Run a program to its end and return the CompletedProcess, with text output."""
    command = [str(word) for word in command]
    execute = _run_forked if command[0] == FORKED else _run_program
    result = execute(command, build_environment(env), input or "", timeout)
    if check and result.returncode:
        raise ProcessError(f"{' '.join(command)} exited {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def _run_program(command, env, input, timeout):
    return subprocess.run(command, env=env, input=input, capture_output=True, text=True, timeout=timeout)


def _run_forked(command, env, input, timeout):
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        stdin.write_text(input)
        child = Fork(command[1:], env=env, cwd=Path.cwd(), stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            status = child.wait(timeout)
        finally:
            child.kill()
        return subprocess.CompletedProcess(command, status, stdout.read_text(), stderr.read_text())


def _start(command, env, log):
    with log.open("ab") as output:
        if command[0] == FORKED:
            return Fork(command[1:], env=env, cwd=log.parent, stdin=os.devnull, stdout=log, stderr=log)
        return _parent.submit(
            subprocess.Popen,
            command,
            env=env,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for the tests, whose teardown still needs the cluster.
            preexec_fn=die_with_parent,
        ).result()


class Process:
    def __init__(self, command, log, env=None):
        self.log = log
        self._child = _start([str(word) for word in command], build_environment(env), log)
        self.pid = self._child.pid

    @property
    def alive(self):
        return self._child.poll() is None

    def wait_until(self, is_ready, timeout=180):
        """Wait for `is_ready()`, failing at once if the process ends first."""

        def check():
            if not self.alive:
                raise ProcessError(f"{self.log.stem} exited {self._child.returncode}:\n{read_tail(self.log)}")
            return is_ready()

        try:
            eventually(check, timeout)
        except AssertionError:
            raise ProcessError(f"{self.log.stem} not ready in {timeout} s:\n{read_tail(self.log)}") from None

    def send(self, number):
        self._child.send_signal(number)

    def wait(self, timeout=60):
        """Return the exit status."""
        return self._child.wait(timeout)

    def kill(self):
        self._child.kill()
        self._child.wait()


def read_tail(log, lines=25, width=400):
    tail = log.read_text(errors="replace").splitlines()[-lines:]
    return "\n".join(line[:width] for line in tail)
