"""Time limits for the calls of Kafka's clients, many of which have none."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import TypeVar

from streamnb.errors import KafkaUnavailableError

REQUEST_SECONDS, DELIVERY_SECONDS, CLOSE_SECONDS, IDLE_SECONDS = 5.0, 8.0, 3.0, 0.1
T = TypeVar("T")


def retried(
    request: Callable[[], T],
    is_closed: Callable[[], bool] = lambda: False,
    seconds: float = REQUEST_SECONDS,
) -> T:
    """Ask again for a while, since a new topic or partition takes a moment to find its leader."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return request()
        except KafkaUnavailableError:
            if is_closed() or time.monotonic() > deadline:
                raise
        time.sleep(IDLE_SECONDS)


def wait_for_delivery(unsent: Callable[[float], int], throttle: Callable[[], float]) -> bool:
    """Wait while messages are acknowledged, or a quota explains why none is.

    `unsent` waits up to so many seconds for all of them, and tells how many are left.
    """
    fewest, deadline = math.inf, 0.0
    while left := unsent(IDLE_SECONDS):
        # librdkafka counts its own events too, so a number that only wavers is no progress.
        if left < fewest or throttle():
            fewest, deadline = min(left, fewest), time.monotonic() + DELIVERY_SECONDS
        elif time.monotonic() > deadline:
            return False
    return True


def within(seconds: float, work: Callable[[], T]) -> T:
    """Put a time limit on a client's call that has none."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    # Unlike an executor's, this thread cannot hold up the end of the process.
    Thread(target=run, name="streamnb-kafka", daemon=True).start()
    try:
        return future.result(seconds)
    except TimeoutError:
        raise KafkaUnavailableError(f"Kafka did not answer within {seconds:g} s") from None


def close_soon(close: Callable[[], object]) -> None:
    """Close a client, or leave it to its thread: either library may wait for a broker for ever."""
    with suppress(KafkaUnavailableError):
        within(CLOSE_SECONDS, close)
