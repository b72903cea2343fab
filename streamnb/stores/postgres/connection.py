"""psycopg's connection, made to take SQLite's statements and never to wait for ever."""

import re
import selectors
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.pq import Format

REPLY_SECONDS = 15.0

_pack_integer = struct.Struct("!i").pack


class Connection:
    """Runs statements, whose parameters are marked `?` or `?1`. It begins no transaction."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._driver = _Bounded.connect(**parameters, autocommit=True, client_encoding="utf8")
        adapters = self._driver.adapters
        adapters.register_dumper(list, _ArrayDumper)
        adapters.register_dumper(str, _TextDumper)
        adapters.register_loader("text", _TextLoader)

    def execute(self, query: str, values: Sequence[Any] = ()) -> Any:
        return psycopg.RawCursor(self._driver).execute(_marked(query), values, binary=bool(values))

    def executemany(self, query: str, rows: Iterable[Sequence[Any]]) -> None:
        if rows := list(rows):
            psycopg.RawCursor(self._driver).executemany(_marked(query), rows)

    def allow(self, seconds: float) -> None:
        """Wait so long for each reply from now on."""
        self._driver.reply_seconds = seconds

    def has_hung_up(self) -> bool:
        """An idle connection has something to read only if the server has ended it."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._driver, selectors.EVENT_READ)
            return bool(selector.select(0))

    def close(self) -> None:
        self._driver.close()


class _Bounded(psycopg.Connection[Any]):
    """The server's own time-outs are of no use when it is the server that has stopped."""

    reply_seconds = REPLY_SECONDS

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.reply_seconds)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"no reply in {self.reply_seconds:g} s") from None


class _ArrayDumper(Dumper):
    """Packs a list of integers, or of bytes, for a statement that casts it to an array.

    psycopg's own visits each item in Python, while other writers wait.
    """

    format = Format.BINARY

    def dump(self, obj: list[Any]) -> bytes:
        are_numbers = isinstance(obj[0], int)
        items = list(map(_pack_integer, obj)) if are_numbers else obj
        kind = psycopg.postgres.types["integer" if are_numbers else "bytea"].oid
        # One dimension, no nulls, the items' type, their number, and the first one's index.
        header = struct.pack("!5i", 1, 0, kind, len(items), 1)
        sized = zip(map(_pack_integer, map(len, items)), items, strict=True)
        return header + b"".join(chain.from_iterable(sized))


class _TextDumper(Dumper):
    """Escapes text to ASCII, since a name may hold a NUL, which PostgreSQL's text cannot."""

    format, oid = Format.BINARY, psycopg.postgres.types["text"].oid

    def dump(self, obj: str) -> bytes:
        return obj.encode("unicode_escape")


class _TextLoader(Loader):
    """Undoes the escapes."""

    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        return str(data, "unicode_escape")


@lru_cache(maxsize=256)
def _marked(query: str) -> str:
    numbers = count(1)
    return re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", query)
