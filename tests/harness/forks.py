"""`kueue-usher` forked from a process that has imported it, which saves a second of CPU at each start."""

import multiprocessing.connection
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

# Stands for the executable in a command.
FORKED = "kueue-usher (forked)"

# An exit status can be read only once, and multiprocessing reads those of all children when it starts one.
_lock = threading.Lock()


_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "tests.harness.preloaded"])


class Fork:
    """As much of `subprocess.Popen` as the harness uses. The three streams are paths."""

    def __init__(self, args, *, env, cwd, stdin, stdout, stderr):
        self.args = args
        self._child = _context.Process(target=_run, args=(args, env, cwd, stdin, stdout, stderr), daemon=True)
        with _lock:
            self._child.start()
        self.pid = self._child.pid

    def poll(self):
        with _lock:
            return self._child.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._child.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(args, env, cwd, stdin, stdout, stderr):
    from kueue_usher.cli.main import main

    os.setsid()
    threading.Thread(target=_die_with_the_tests, daemon=True).start()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, (path, mode) in enumerate([(stdin, "rb"), (stdout, "ab"), (stderr, "ab")]):
        with Path(path).open(mode) as stream:
            os.dup2(stream.fileno(), number)
    sys.stdin = os.fdopen(0)
    sys.argv = ["kueue-usher", *args]
    main()


def _die_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)
