"""Letting concurrent requests share a batch."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from streamnb.limits import BATCH_BYTES
from streamnb.server.replies import Decided, Reply

_JOURNAL_SECONDS = 0.03
"""A decision waits so long for Kafka to acknowledge it, and then goes out all the same."""
_ENOUGH = 64
"""A batch's own cost is that of about so many events, so a larger one gains little."""


class Batcher:
    """Joins the requests that arrive while a batch is being answered. A lone one never waits."""

    def __init__(
        self, answer: Callable[[list[bytes], list[str | None]], Awaitable[Decided]], most: int
    ) -> None:
        self._answer, self._most = answer, most
        self._waiting: deque[tuple[list[bytes], str | None, asyncio.Future[Decided]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, values: list[bytes], tenant: str | None = None) -> list[Reply]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._answer_all())
        own: asyncio.Future[Decided] = self._task.get_loop().create_future()
        self._waiting.append((values, tenant, own))
        replies, logged = await own
        if logged:  # The next batch is decided meanwhile.
            await asyncio.wait([logged], timeout=_JOURNAL_SECONDS)
        return replies

    async def _gather(self) -> None:
        """Let in the requests that have reached their sockets, for as long as more keep coming."""
        before = 1
        while before < len(self._waiting) < _ENOUGH:
            before = len(self._waiting)
            await asyncio.sleep(0)  # The loop reads the requests,
            await asyncio.sleep(0)  # and then their tasks bring them here.

    async def _answer_all(self) -> None:
        while self._waiting:
            await self._gather()
            values, tenants, size, requests = list[bytes](), list[str | None](), 0, []
            while self._waiting and len(values) < self._most and size < BATCH_BYTES:
                own, tenant, future = self._waiting.popleft()
                requests.append((slice(len(values), len(values) + len(own)), future))
                values += own
                tenants += [tenant] * len(own)
                size += sum(map(len, own))
            try:
                replies, logged = await self._answer(values, tenants)
                for part, future in (pair for pair in requests if not pair[1].done()):
                    future.set_result(Decided(replies[part], logged))
            except Exception as error:  # Each request raises it as its own.
                for _, future in (pair for pair in requests if not pair[1].done()):
                    future.set_exception(error)
