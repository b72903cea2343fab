"""Letting concurrent requests share a batch."""

import asyncio
from collections import deque
from collections.abc import Callable

from streamnb.limits import BATCH_BYTES
from streamnb.server.replies import Reply


class Batcher:
    """Joins the requests that arrive in one round of the event loop. A lone one never waits."""

    def __init__(self, answer: Callable[[list[bytes]], list[Reply]], most: int) -> None:
        self._answer, self._most = answer, most
        self._waiting: deque[tuple[list[bytes], asyncio.Future[list[Reply]]]] = deque()

    def __call__(self, values: list[bytes]) -> asyncio.Future[list[Reply]]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._answer_all)
        self._waiting.append((values, replies := loop.create_future()))
        return replies

    def _answer_all(self) -> None:
        while self._waiting:
            values, size, requests = list[bytes](), 0, []
            while self._waiting and len(values) < self._most and size < BATCH_BYTES:
                own, future = self._waiting.popleft()
                requests.append((slice(len(values), len(values) + len(own)), future))
                values += own
                size += sum(map(len, own))
            waiting = [(part, future) for part, future in requests if not future.done()]
            try:
                replies = self._answer(values)
                for part, future in waiting:
                    future.set_result(replies[part])
            except Exception as error:  # Each request raises it as its own.
                for _, future in waiting:
                    future.set_exception(error)
