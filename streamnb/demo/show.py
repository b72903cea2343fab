"""Runs the real worker on the generated stream, in a store that is thrown away."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from streamnb.config import Config, load_config
from streamnb.demo.stream import Record, paced, records
from streamnb.demo.view import ROW, View
from streamnb.stores import open_store
from streamnb.transports.protocol import Run, Sink, Source
from streamnb.worker.loop import Worker

CONFIG = Path(__file__).with_name("streamnb.toml")


class _Stream(Source):
    """The generated stream, which has no position, like a pipe."""

    def __init__(self, batches: Iterator[list[bytes]]) -> None:
        self._batches = batches
        self._offset = 0
        self._again: list[Run] = []

    def poll(self, limit: int) -> list[Run] | None:
        if runs := self._again:
            self._again = []
            return runs
        if not (values := next(self._batches, None)):
            return None
        offsets = range(self._offset, self._offset + len(values))
        self._offset = offsets.stop
        return [Run(place="demo", offsets=offsets, values=values, end=offsets.stop)]

    def retry(self, runs: list[Run]) -> None:
        self._again = runs


def _batches(stream: Iterator[Record], rate: int) -> Iterator[list[bytes]]:
    """No batch spans two rows of the view, so that a drift shows in the row where it begins."""
    payments = 0

    def row(record: Record) -> int:
        nonlocal payments
        payments += "memo" in record
        return (payments - 1) // ROW

    for _, part in groupby(stream, row):
        yield from paced(part, rate)


@contextmanager
def throwaway_config() -> Iterator[Config]:
    with TemporaryDirectory(prefix="streamnb-demo-") as folder:
        # The environment is left out, or its settings could point the demo at a real model.
        yield load_config(CONFIG, f"sqlite:///{Path(folder, 'demo.db')}", environ={})


def show(rate: int, events: int | None, console: Console) -> View:
    stream = _Stream(_batches(records(events), rate))
    with (
        throwaway_config() as config,
        closing(open_store(config)) as store,
        closing(View(console)) as view,
    ):
        with suppress(KeyboardInterrupt):  # The only end that an endless stream has.
            Worker(config, store, stream, Sink(), view).run()
        view.conclude()
    return view
