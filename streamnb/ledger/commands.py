"""`retract`, `erase` and changes of classes as records, which hold for every model of the stream.

A command names people and events by digest only. It covers the records that were in the topics
when it was given, and those of other doors up to its time.
"""

import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, Self, get_args

import msgspec

from streamnb.config import Config
from streamnb.events.batch import Batch
from streamnb.fields.digests import digest
from streamnb.fields.values import as_text, canonical, iso_time, label_text
from streamnb.ledger.digests import (
    Owner,
    key_of,
    labeler_digest,
    subject_digest,
    tenant_digest,
)
from streamnb.ledger.entry import ASSUMED, Entry, Statement, encode, keys_of
from streamnb.ledger.queues import split
from streamnb.model.relabelling import Action
from streamnb.positions import Origin, precedes
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Store

log = logging.getLogger(__name__)

COMMANDS, STARTED = "commands", "commands-started"
"""By id: each command, and when someone began to carry it out, or `DONE`."""
DONE, EDITION = b"0", b"commands"
"""The second is a row of COUNTERS that gets a new number whenever either table changes."""
_ROUNDS = 10
"""A command that was just given may take a few rounds to show in the topic."""


class Command(msgspec.Struct, omit_defaults=True):
    """A record of the commands topic."""

    kind: Literal["retract", "erase", "import", "rename", "merge", "drop"]
    stream: list[str]
    until: float
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    ends: dict[str, int] = {}
    """Where each partition ended, by the first part of an `Origin`."""
    keys: bytes = b""
    """Those of the entries to erase, end to end."""
    subject: str = ""
    tenant: str = ""
    labeler: str = ""
    since: float | None = None
    labels: int = 0
    """How many an import brought that no topic holds."""
    reached: float = 0.0
    """Under event time, the stream's when it was given. Assumed labels are dated by that."""
    old: list[str] = []
    new: str = ""
    """This and the last are the names in a change of classes."""

    @classmethod
    def retract(
        cls, config: Config, labeler: str, since: float | None = None, tenant: str = ""
    ) -> Self:
        whose = labeler_digest(as_text(labeler))
        return cls(
            "retract", config.stream, 0.0, tenant=tenant_digest(tenant), labeler=whose, since=since
        )

    @classmethod
    def erase(
        cls, config: Config, ids: Sequence[str] = (), subject: str = "", tenant: str = ""
    ) -> Self:
        """These ids, and this subject's events; or else the whole tenant."""
        keys = b"".join(key_of(config, given, tenant) for given in ids)
        whose = tenant_digest(tenant) if subject or not ids else ""
        return cls(
            "erase", config.stream, 0.0, keys=keys, subject=digest(as_text(subject)), tenant=whose
        )

    @classmethod
    def change_classes(
        cls, config: Config, action: Action, old: Sequence[str], new: str = "", tenant: str = ""
    ) -> Self:
        """Rename a class, merge some into one, or drop some: for all tenants, or for this one."""
        names, whose = list(map(label_text, old)), tenant_digest(tenant)
        return cls(action, config.stream, 0.0, tenant=whose, old=names, new=label_text(new))

    @property
    def action(self) -> Action | None:
        """Its kind, if it is a change of classes."""
        return next((action for action in get_args(Action) if action == self.kind), None)

    @property
    def leaving(self) -> list[str]:
        """The classes that no tenant has any more after it, and so no config should name."""
        old = [] if self.tenant else self.old
        return [name for name in old if canonical(name) != canonical(self.new)]

    @property
    def is_blank(self) -> bool:
        """Whether it is a change of classes whose names have gone with its tenant."""
        return not self.old and self.action is not None

    @property
    def is_about_tenant(self) -> bool:
        """Whether it erases a whole tenant."""
        return self.kind == "erase" and bool(self.tenant) and not self.subject

    @property
    def is_about_events(self) -> bool:
        """Whether it erases some ids or a subject."""
        return self.kind == "erase" and not self.is_about_tenant

    @property
    def shortfall(self) -> str:
        """What a model that was rebuilt from the topics is told of an import."""
        return (
            f"this model lacks the {self.labels:,} labels of a snapshot that was imported at "
            f"{iso_time(self.until)}, since no topic holds them; start it from a snapshot"
        )

    def covers(self, origin: Origin | None, at: float) -> bool:
        return precedes(origin, at, self.ends, self.until)

    def is_about(self, owner: Owner) -> bool:
        """Whether it erases the events of this tenant or subject."""
        is_theirs = self.tenant in ("", owner.tenant) and self.subject in ("", owner.subject)
        return self.kind == "erase" and bool(self.tenant or self.subject) and is_theirs

    def is_against(self, labeler: str, at: float, tenant: str) -> bool:
        """Whether it retracts what the labeler of this digest said then."""
        is_theirs = labeler == self.labeler and self.tenant in ("", tenant)
        return self.kind == "retract" and is_theirs and (self.since is None or at >= self.since)

    def strikes(self, said: Statement, tenant: str) -> bool:
        is_against = self.is_against(labeler_digest(said.labeler), said.at, tenant)
        if self.reached and said.labeler == ASSUMED:
            return is_against and said.at <= self.reached + 0.001
        return is_against and self.covers(said.origin, said.received or said.at)

    def strike(self, entry: Entry, tenant: str) -> int:
        """Withdraw those of an entry's statements that it is against. Returns how many."""
        struck = [
            said for said in entry.statements if not said.struck and self.strikes(said, tenant)
        ]
        for said in struck:
            said.struck = True
        return len(struck)


class Commands:
    """Every command that this process has heard of. It puts back any that the store has lost."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store
        self.known: dict[str, Command] = {}
        self.retractions: list[Command] = []
        self._erasures: dict[tuple[str, str], list[Command]] = {}
        self._erased: set[bytes] = set()
        self._latest = 0.0
        self.started: dict[str, float] = {}
        """For those that are not yet carried out: when someone began to, or else 1."""
        self._edition: bytes | None = None
        self._heard: dict[bytes, Command | None] = {}
        self._unheard: dict[str, int] | None = None
        """For those that the topic lacks, how many times in a row it has."""

    @property
    def guard(self) -> Edit:
        """Goes with each write, so that no batch that was planned without a command is stored."""
        return Edit({COUNTERS: {EDITION: self._edition or b""}})

    def after(self, now: float) -> float:
        """A time for a new record that no command so far covers, whoever's clock is right."""
        return round(max(now, self._latest + 0.001), 6)

    def load(self, new: Iterable[Command] = (), started: float = 1) -> None:
        """Come level with the store, and add these to it."""
        for command in new:
            self._note(command)
            self._edition = None
        while self._edition != self._store.row(COUNTERS, EDITION):
            tables = self._store.read({COUNTERS: [EDITION], COMMANDS: None, STARTED: None})[1]
            stored, edition = tables[COMMANDS], tables[COUNTERS][EDITION]
            for row in (row for key, row in stored.items() if key.decode() not in self.known):
                self._note(_decode(row))
            self._forget_names()
            own = {name.encode(): one for name, one in self.known.items()}
            lost = own.keys() - stored.keys()
            blank = (key for key in own.keys() - lost if own[key].is_blank)
            if wrong := [*lost, *(key for key in blank if _decode(stored[key]).old)]:
                rows = {COMMANDS: {key: encode(own[key]) for key in wrong}}
                self._write(rows | {STARTED: dict.fromkeys(lost, b"%d" % started)})
            else:
                times = ((name, tables[STARTED].get(name.encode(), b"1")) for name in self.known)
                self.started = {name: float(at) for name, at in times if at != DONE}
                self._edition = edition

    @contextmanager
    def carrying_out(self, is_due: Callable[[Command], bool]) -> Iterator[list[Command]]:
        """Claim these of the unfinished commands, oldest first, and note at the end they are done.

        If the store may have lost a write meanwhile, it raises UnavailableError instead.
        """
        with self._store.pin():
            self.load()
            due = filter(is_due, map(self.known.__getitem__, self.started))
            self._mark(batch := sorted(due, key=lambda one: one.until), time.time())
            yield batch
            self._mark(batch, 0)

    def hear(self, topic: Sequence[bytes] | None) -> list[Command]:
        """Load the store's commands and the topic's. Returns those to write to the topic."""
        self.load()
        self._heard |= {
            value: read_command(value) for value in topic or () if value not in self._heard
        }
        heard = {one.id: one for one in map(self._heard.get, topic or ()) if one}
        new = [one for name, one in heard.items() if name not in self.known]
        if new := [one for one in new if self._config.is_of_stream(one.stream)]:
            self.load(new)
        for one in (one for one in new if one.kind == "import"):
            log.warning("%s", one.shortfall)
        before, lacking = self._unheard, () if topic is None else self.known.keys() - heard.keys()
        self._unheard = {name: 0 if before is None else before.get(name, 0) + 1 for name in lacking}
        return [self.known[name] for name, times in self._unheard.items() if not times % _ROUNDS]

    def screen(self, batch: Batch) -> None:
        """Mark the records of a batch that a command has erased or retracted."""
        if self._erased:
            keys = keys_of(batch.names(range(len(batch.ids))))
            batch.erased.update(i for i, key in enumerate(keys) if key in self._erased)
        records = batch.records
        for i in range(len(batch.ids)) if self.retractions or self._erasures else ():
            if not (records.origins[i] or i in batch.journalled):  # It has only just come in.
                continue
            tenant = tenant_digest(batch.tenants[i]) if batch.tenants else ""
            if self._erasures:
                subject = subject_digest(batch.events[i], self._config) or ""
                names = {(tenant, subject), (tenant, ""), ("", subject)}
                about = (one for name in names for one in self._erasures.get(name, ()))
                if any(one.covers(records.origins[i], records.timestamps[i]) for one in about):
                    batch.erased.add(i)
            if self.retractions and batch.labelers and batch.is_statement(i):
                said = statement_of(batch, i)
                if any(one.strikes(said, tenant) for one in self.retractions):
                    batch.struck.add(i)

    def _note(self, command: Command) -> None:
        if self.known.setdefault(command.id, command) is not command:
            return
        self._latest = max(self._latest, command.until)
        self._erased.update(split(command.keys))
        if command.kind == "retract":
            self.retractions.append(command)
        elif command.kind == "erase" and (command.tenant or command.subject):
            self._erasures.setdefault((command.tenant, command.subject), []).append(command)

    def _forget_names(self) -> None:
        """Take the names out of the changes that a tenant made before it was erased."""
        for one in self.known.values():
            erasures = self._erasures.get((one.tenant, ""), ()) if one.old else ()
            if any(one.until <= erasure.until for erasure in erasures):
                one.old, one.new = [], ""

    def _mark(self, commands: list[Command], started: float) -> None:
        if commands:
            self._write({STARTED: {one.id.encode(): b"%d" % started for one in commands}})
            self.load()

    def _write(self, rows: dict[str, dict[bytes, bytes]]) -> None:
        self._store.advance({}, Edit(rows=rows | new_edition()))


_decode = msgspec.json.Decoder(Command).decode


def read_command(value: bytes) -> Command | None:
    try:
        return _decode(value)
    except (msgspec.DecodeError, ValueError, RecursionError):
        log.warning("passing over a record of the commands topic that cannot be read")
        return None


def new_edition() -> dict[str, dict[bytes, bytes]]:
    return {COUNTERS: {EDITION: b"%d" % secrets.randbits(48)}}


def statement_of(batch: Batch, record: int) -> Statement:
    said = Statement(batch.time_of(record), batch.labels[record], batch.labelers[record])
    received, said.origin = batch.records.timestamps[record], batch.records.origins[record]
    said.received = received if received != said.at else 0.0
    said.withdraws, said.struck = record in batch.withdrawals, record in batch.struck
    said.weight = batch.weights.get(record)
    return said
