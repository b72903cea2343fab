"""The Store protocol on Redis. Each step is one script, and so atomic."""

import logging
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from msgspec.structs import replace

from streamnb.bulk import batched
from streamnb.config import StoreSection
from streamnb.errors import ConfigError, StreamnbError, UnavailableError, UnsafeError
from streamnb.positions import Moves, Position, Positions
from streamnb.stores.layout import (
    COUNTERS,
    FORMAT,
    LOG_BYTES,
    encode_entry,
    entries_after,
    parted,
    unknown_format,
)
from streamnb.stores.lock import CLAIM_SECONDS, WriteLock
from streamnb.stores.protocol import NO_EDIT, Edit, Entry, Head, Pages, Rows, Store, Tables
from streamnb.stores.redis import scripts, wire
from streamnb.stores.redis.keys import Keys
from streamnb.stores.redis.link import Argument, DeniedError, Link, RefusedError

STAGED_MS = 3_600_000
"""How long a staged table outlives its last page, if whoever staged it has died."""

_PAGE_ROWS = 4_000
_MANY_ROWS = 200
"""From so many on, a second round trip costs less than passing the rows through Lua."""

logger = logging.getLogger(__name__)


class RedisStore(Store):
    """One model in a Redis of version 7 or later. Only a `writer` must have the right to write."""

    def __init__(self, section: StoreSection, model: str, *, writer: bool = True) -> None:
        self._keys = Keys(model)
        self._link = Link(section, self._keys.head)
        self.name, self.pin = self._link.name, self._link.pin
        self.lock = WriteLock(self._take_lock, self._release_lock)
        try:
            self._check_server(scripts.READ_COMMANDS + (scripts.WRITE_COMMANDS if writer else ()))
        except StreamnbError as error:
            self.close()
            raise (ConfigError(error) if isinstance(error, DeniedError) else error) from None

    def commit(
        self, previous: Head | None, head: Head, rows: Tables, edit: Edit, moves: Moves
    ) -> None:
        entry = encode_entry(previous, head, rows, edit)
        whole = replace(edit, rows=rows | edit.rows)
        keys = [self._keys.positions, self._keys.log, self._keys.lock, *self._keys_of(whole)]
        arguments = [*wire.head(previous), *wire.head(head), self.lock.writer, entry, LOG_BYTES]
        arguments += wire.moves(moves) + wire.edit(whole)
        self._run("commit", keys, arguments, moves)
        self.lock.is_held = False

    def follow(self, head: Head) -> list[Entry]:
        present, tail = self._run("follow", [self._keys.log], [head.sequence])
        return entries_after(head, wire.read_head(present), tail)

    def read(self, keys: Mapping[str, Sequence[bytes] | None]) -> tuple[Head | None, Tables]:
        head, found = self._read_hashes({self._keys.table(table): keys[table] for table in keys})
        return head, dict(zip(keys, found, strict=True))

    def rows(self, table: str, keys: Iterable[bytes] | None = None) -> Rows:
        if keys is None or len(keys := list(keys)) < _MANY_ROWS:
            return super().rows(table, keys)
        values = self._link.call("HMGET", self._keys.table(table), *keys)
        self.read({table: []})  # Which refuses a table that has vanished.
        return wire.read_values(keys, values)

    def scan(self, table: str) -> Iterator[Rows]:
        key, cursor, connection = self._keys.table(table), b"0", None
        while True:
            cursor, page = self._link.call("HSCAN", key, cursor, "COUNT", _PAGE_ROWS)
            # A cursor means nothing to another server process: it would skip rows silently.
            if connection not in (None, self._link.connections_made):
                raise UnavailableError(f"{self.name} went away while a table was being read")
            connection = self._link.connections_made
            if page:
                yield wire.read_pairs(page)
            if cursor == b"0":
                self.read({table: []})  # Which refuses a table that has vanished.
                return

    def replace(
        self, previous: Head | None, pages: Pages, positions: Positions | None, force: bool
    ) -> Head:
        fresh = Head.first()
        attempt = secrets.token_hex(8)
        sizes: Counter[str] = Counter()
        arguments = [int(force), *wire.head(previous), fresh.epoch, fresh.token]
        arguments += [int(positions is None), *wire.positions(positions or {})]
        try:
            for table, rows in pages:
                for page in batched(parted(rows)[0].items(), _PAGE_ROWS):
                    staged, part = self._keys.staged(attempt, table), wire.pairs(dict(page))
                    sizes[table] += self._run("stage", [staged], [STAGED_MS, *part])
            while not (head := self._swap(attempt, sizes, arguments)):
                pass  # A writer has made a new table, whose key must be declared too.
        except BaseException:
            with suppress(StreamnbError):  # They expire by themselves.
                for table in sizes:
                    self._link.call("UNLINK", self._keys.staged(attempt, table))
            raise
        return head

    def positions(self, streams: Iterable[str] | None = None) -> dict[str, Position]:
        fields = None if streams is None else [stream.encode() for stream in streams]
        _, (found,) = self._read_hashes({self._keys.positions: fields})
        return {stream.decode(): wire.read_position(at) for stream, at in found.items() if at}

    def advance(self, moves: Moves, edit: Edit = NO_EDIT, head: Head | None = None) -> None:
        keys = [self._keys.positions, *self._keys_of(edit)]
        self._run("advance", keys, wire.head(head) + wire.moves(moves) + wire.edit(edit), moves)

    def confirm(self) -> None:
        self._link.confirm()

    def purge(self) -> None:
        self._run("purge", [self._keys.log], [])

    def tables(self) -> Collection[str]:
        self._read_hashes({self._keys.tables: []})  # Which refuses a list that has vanished.
        return set(self._table_names())

    def memory(self) -> tuple[int | None, int | None]:
        info = self._info("memory")
        sizes = {name: int(value) for name, value in info.items() if value.isdecimal()}
        return sizes.get("used_memory"), sizes.get("maxmemory") or None

    def close(self) -> None:
        self._link.close()

    def _table_names(self) -> list[str]:
        return [name.decode() for name in self._link.call("SMEMBERS", self._keys.tables)]

    def _keys_of(self, edit: Edit) -> list[str]:
        return [self._keys.tables, *map(self._keys.table, (COUNTERS, *edit.tables()))]

    def _run(
        self, script: str, keys: list[str], arguments: list[Argument], streams: Iterable[str] = ()
    ) -> Any:
        try:
            return self._link.run(
                scripts.load(script), [self._keys.head, *keys], [FORMAT, *arguments]
            )
        except RefusedError as refusal:
            raise self._explain(list(streams), *refusal.args) from None

    def _explain(self, streams: list[str], reason: str, detail: str) -> StreamnbError:
        match reason:
            case "head" | "row" | "empty":
                return self.conflict(reason)
            case "position":
                return self.conflict("position", streams[int(detail)])
            case "format":
                return unknown_format(self.name, detail)
            case "expired":
                return UnavailableError(f"{self.name} lost part of the new contents; try again")
        return UnsafeError(
            f"{self.name} holds only part of the model, as after an eviction; import a snapshot "
            f"with --rewind, or delete every key under {self._keys.prefix}"
        )

    def _read_hashes(
        self, wanted: Mapping[str, Sequence[bytes] | None]
    ) -> tuple[Head | None, list[Rows]]:
        arguments: list[Argument] = []
        for fields in wanted.values():
            arguments += ["all"] if fields is None else ["some", *wire.listed(fields)]
        head, *replies = self._run("read", list(wanted), arguments)
        return wire.read_head(head), [
            wire.read_pairs(reply) if fields is None else wire.read_values(fields, chain(*reply))
            for fields, reply in zip(wanted.values(), replies, strict=True)
        ]

    def _swap(self, attempt: str, sizes: Counter[str], arguments: list[Argument]) -> Head | None:
        old = self._table_names()
        keys = [self._keys.positions, self._keys.log, self._keys.tables]
        keys += map(self._keys.table, old)
        for table in sizes:
            keys += [self._keys.staged(attempt, table), self._keys.table(table)]
        new: Iterable[Any] = chain.from_iterable(sizes.items())
        head = self._run("swap", keys, [*arguments, *wire.texts(old), *new])
        return wire.read_head(head) if head else None

    def _take_lock(self, writer: str, seconds: float) -> bool:
        keys = [self._keys.lock, self._keys.next_holder]
        lease_ms, claim_ms = round(seconds * 1000), round(CLAIM_SECONDS * 1000)
        return bool(self._run("lock", keys, [writer, lease_ms, claim_ms]))

    def _release_lock(self, writer: str) -> None:
        self._run("unlock", [self._keys.lock], [writer])

    def _info(self, section: str) -> dict[str, str]:
        """A managed service may leave out any of the fields."""
        lines = self._link.call("INFO", section).decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def _check_server(self, commands: Sequence[str]) -> None:
        info = self._info("default")  # Not CONFIG GET, which managed services block.
        major = (version := info.get("redis_version", "")).partition(".")[0]
        if major.isdecimal() and int(major) < 7:
            raise ConfigError(f"{self.name} is version {version}; streamnb needs 7 or newer")
        if missing := self._run("permitted", [], wire.texts(commands)):
            grants = " ".join(f"+{command.decode()}" for command in missing)
            raise ConfigError(f"{self.name} denied permission: add {grants} to the user's ACL")
        self.head()  # Refuses a later format.
        policy = info.get("maxmemory_policy", "unknown")
        if not policy.startswith(("noeviction", "volatile-")):  # No count has an expiry.
            logger.warning(
                "%s has maxmemory-policy %s, so it may drop counts when full; set noeviction",
                self.name,
                policy,
            )
