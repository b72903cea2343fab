"""The thread that talks to the store, so that the event loop never waits for it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

from streamnb.stores.protocol import Rows, Store

_Result = TypeVar("_Result")


class StoreThread:
    """Runs one job at a time. Unlike an executor's, its thread cannot hold up the process's end."""

    def __init__(self) -> None:
        self.model_lock = Lock()
        """Held by a job, except while it waits for the store. Then others may read the model."""
        self._asked_at: float | None = None
        self._answered_at = 0.0
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._run, name="streamnb-store", daemon=True)
        self._thread.start()

    @property
    def waited(self) -> float:
        """For how long the store has now kept a job waiting."""
        return time.monotonic() - at if (at := self._asked_at) else 0.0

    def submit(self, job: Callable[[], _Result]) -> Future[_Result]:
        self._jobs.put((job, future := Future[_Result]()))
        return future

    def stop(self, seconds: float) -> bool:
        """Whether the jobs have ended. It gives up once the store is silent for so long."""
        self._jobs.put(None)
        self._thread.join(seconds)
        while self._thread.is_alive() and time.monotonic() - self._answered_at < seconds:
            self._thread.join(seconds / 10)
        return not self._thread.is_alive()

    def watched(self, store: Store) -> Any:
        """The store as jobs must use it."""
        return _Watched(store, self.waiting)

    def waiting(self, call: Callable[..., _Result], *arguments: Any) -> _Result:
        self._asked_at = time.monotonic()
        self.model_lock.release()
        try:
            return call(*arguments)
        finally:
            self._asked_at, self._answered_at = None, time.monotonic()
            self.model_lock.acquire()

    def _run(self) -> None:
        for job, future in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    with self.model_lock:
                        result = job()
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)


class _Watched:
    """Stands for a store, and passes each call through `waiting`."""

    def __init__(self, store: Store, waiting: Callable[..., Any]) -> None:
        self._store, self._waiting, self.name = store, waiting, store.name

    def __getattr__(self, name: str) -> Any:
        return partial(self._waiting, getattr(self._store, name))

    def scan(self, table: str) -> Iterator[Rows]:
        return iter(partial(self._waiting, next, self._store.scan(table), None), None)

    def search(self, subject: str) -> Iterator[Rows]:
        return iter(partial(self._waiting, next, self._store.search(subject), None), None)

    @contextmanager
    def lock(self) -> Iterator[None]:
        self._waiting((stack := ExitStack()).enter_context, self._store.lock())
        try:
            yield
        finally:
            self._waiting(stack.close)
