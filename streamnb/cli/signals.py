"""Stopping a worker by a signal."""

import signal

from streamnb.worker.loop import Worker


def run_until_signalled(worker: Worker) -> None:
    """The first SIGTERM or Ctrl-C asks for a clean stop. A second ends the process, safely too."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        worker.stop()

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        worker.run()
    finally:
        for number, handler in handlers.items():
            if not worker.stopping:
                signal.signal(number, handler)
