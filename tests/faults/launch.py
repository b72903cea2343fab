"""Starts `streamnb` by forking a process that has done its imports, which take most of a start."""

import faulthandler
import multiprocessing
import os
import signal
from threading import Lock

from tests.faults.worker import instrumented_main
from tests.servers.support import wait_until

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.faults.warm"])
_LOCK = Lock()  # Starting one process polls all others, and two polls of one would race.


def _run(arguments, folder, variables, stdout, stderr):
    os.chdir(folder)
    os.environ.update(variables)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    faulthandler.enable()
    instrumented_main(arguments)


class Fork:
    """As much of `subprocess.Popen` as a Deployment uses."""

    def __init__(self, *launch):
        self._process = _FORKS.Process(target=_run, args=launch, daemon=True)
        with _LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=60):
        wait_until(lambda: self.poll() is not None, "a process to end", timeout=timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
