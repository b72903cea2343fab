"""The ledger as a stage of the pipeline."""

import math
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, compress
from typing import Any

from streamnb.bulk import encode_each
from streamnb.choice import Choice
from streamnb.config.sections import FeedbackSection
from streamnb.errors import ConflictError, UnavailableError
from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.events.journal import kept_fields
from streamnb.events.records import Records
from streamnb.ledger import unsent
from streamnb.ledger.assumption import Assumptions
from streamnb.ledger.commands import Commands
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import ENTRIES, Arrival, decode_entry, keys_of
from streamnb.ledger.expiry import Expiry
from streamnb.ledger.plan import Arrivals, Plan
from streamnb.ledger.planning import Planner
from streamnb.ledger.progress import StreamClock, stream_time
from streamnb.ledger.queues import (
    OLD_WINDOW,
    SIZE,
    WINDOW,
    Group,
    encode_group,
    read_counters,
)
from streamnb.ledger.review_queue import ReviewQueue
from streamnb.ledger.scoring import Scored
from streamnb.ledger.served import MOST_IN_BLOCK, SERVED, UNFILLED, block_of, block_size, to_blocks
from streamnb.ledger.unsent import Claim
from streamnb.ledger.upgrade import upgrade
from streamnb.monitoring.protocol import Report
from streamnb.positions import log_name, precedes
from streamnb.replica.writer import Writer
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Rows
from streamnb.transports.protocol import SourceStatus

_CAUTIOUS_BATCHES = 100


class Ledger:
    """The ledger stage with `[feedback]`: events are remembered by id, and labels come and go."""

    def __init__(self, writer: Writer, bounds: FeedbackSection, commands: Commands) -> None:
        self._writer, self._replica, self._store = writer, writer.replica, writer.replica.store
        self._bounds, self._commands, self.worker = bounds, commands, secrets.token_hex(8)
        self.clock = StreamClock(self._replica.config, self._store)
        self._assumptions = Assumptions(writer, bounds, commands)
        self.queue: ReviewQueue | None = None
        if (review := self._replica.config.review) and review.max_queue:
            self.queue = ReviewQueue(
                self._store, review.max_queue, review.deadline or bounds.window
            )
        self._cautious = 1
        """For so many batches, look up the ids of unlabelled events. Otherwise take them to be
        new, as nearly all are: the store refuses the write if one is not."""
        self._arriving: Iterable[bytes] = ()
        self._unscored: set[bytes] = set()
        """The blocks of plans that were refused, whose events the store may hold all the same."""
        self._replica.model.notes_shares = not self._replica.config.output.reasons

    def plan(self, batch: Batch, features: Features) -> Plan:
        """Turn a batch into label changes. Nothing is written."""
        self.clock.date(batch)
        records, keys = batch.records, keys_of(batch.names(range(len(batch.ids))))
        self._pass_over_decisions(batch, keys)
        events = records.unlearned(features.unlabelled)
        statements = records.unlearned(sorted(features.labelled + features.feedback))
        event_keys = list(map(keys.__getitem__, events))
        first_of = dict(zip(event_keys, events, strict=True))
        spoken_of = set(map(keys.__getitem__, chain(statements, batch.erased, batch.referrals)))
        if len(first_of) < len(events):
            spoken_of.update(key for key, count in Counter(event_keys).items() if count > 1)
        stored = self._look_up(spoken_of, event_keys)
        if batch.nameless and _rename_clashes(batch, keys, stored):
            return self.plan(batch, features)

        # Most events are new and no label speaks of them, so their order does not matter.
        in_order = spoken_of.union(key for key, row in stored.items() if row)
        planner = Planner(self._replica, batch, features, stored, self._commands)
        related = compress(events, map(in_order.__contains__, event_keys))
        planner.take(planned := sorted(chain(statements, related)), keys)
        for key in in_order:
            first_of.pop(key, None)
        plan = planner.finish(max([-1, *events[-1:], *statements[-1:]]) + 1)
        plan.arrivals = self._arrivals(batch, features, first_of)
        if self._unscored:
            again = (i for i in events if block_of(planner.entries.get(keys[i])) in self._unscored)
            plan.renewed = sorted({*plan.renewed, *again})
        self._arriving = plan.arrivals.blocks
        if self.queue and planner.touches_labels:
            self.queue.has_had_labels = True
        if entries := planner.entries:
            batch.erased.update(i for i in planned if entries[keys[i]].erased)
            edit = entries.edit(self._time_of(records, planned), reviewed=bool(self.queue))
            edit.rows |= unsent.stored(planner.unsent, Claim(self.worker, records.now))
            edit |= self._assumptions.noting(planner.contradictions)
            if self.queue:
                edit |= self.queue.entering(planner.items(), entries)
            if planner.touches_labels:
                plan.entries, plan.edit = entries, edit
            else:  # Events that came again. None of them has a label to move.
                plan.arrivals.edit |= edit | entries.rows()
        return plan

    def refused(self) -> None:
        """Note that the store did not take a plan."""
        self._cautious = _CAUTIOUS_BATCHES
        self._unscored.update(self._arriving)

    def keep(self, batch: Batch, features: Features, plan: Plan, scored: list[Scored]) -> list[int]:
        """Store the predictions of the events that are new to the ledger. Returns those records."""
        records, self._arriving, self._unscored = batch.records, (), set()
        if arrived := plan.arrivals.records:
            self._keep_first(batch, plan.arrivals, scored[0].of(arrived))
        # After a crash, it is the prediction that is now published that counts as served.
        renewed = {*plan.renewed, *records.interrupted(features.unlabelled)} - batch.erased
        wanted = renewed.union(records.unpublished(list(plan.early.values()))) - batch.erased
        for part in scored if wanted else ():
            if own := sorted(wanted.intersection(part.records)):
                self._keep_instead(batch, part.of(own))
        return sorted(renewed.union(arrived))

    def note_choices(self, batch: Batch, choices: Mapping[int, Choice]) -> None:
        """Store the decisions that chance had a part in, since labels are weighted by that."""
        keys = keys_of(batch.names(list(choices)))
        while choices:
            entries = Entries.read(self._store, keys)
            for key, choice in zip(keys, choices.values(), strict=True):
                if entries.stored[key] and (entry := entries.open(key)).fields:
                    entry.decided = choice
            with suppress(ConflictError):
                at = self._time_of(batch.records, choices)
                self._store.advance({}, entries.edit(at) | entries.rows())
                return

    def _keep_first(self, batch: Batch, arrivals: Arrivals, scored: Scored) -> None:
        blocks = to_blocks(self._replica, batch.records, *scored, arrivals.block_size)
        rows = {SERVED: dict(zip(arrivals.blocks, blocks, strict=True))}
        # Without its prediction a label is judged by a new one, so this is not worth a second try.
        with suppress(ConflictError, UnavailableError):
            unfilled = {SERVED: dict.fromkeys(arrivals.blocks, UNFILLED)}
            self._store.advance({}, Edit(unfilled, rows=rows))

    def _keep_instead(self, batch: Batch, scored: Scored) -> None:
        """Store these predictions of remembered events, in the place of any earlier ones."""
        keys = keys_of(batch.names(scored.records))
        blocks = to_blocks(self._replica, batch.records, *scored, 1)
        is_own, published = self._is_own(batch), set(batch.records.unpublished(scored.records))
        with suppress(ConflictError, UnavailableError):
            entries = Entries.read(self._store, keys)
            for key, record, block in zip(keys, scored.records, blocks, strict=True):
                if entries.stored[key] and (entry := entries.open(key)).fields:
                    entries.forget_prediction(entry)
                    entry.served, entry.id = block, str(batch.ids[record])
                    entry.own |= is_own and record in published
            at = self._time_of(batch.records, scored.records)
            self._store.advance({}, entries.edit(at) | entries.rows())

    def expire(self, now: float, source: SourceStatus) -> Iterable[Report]:
        """Let the ids go that are past the bounds, and tell of any labels that are assumed."""
        store, config, claim = self._store, self._replica.config, Claim(self.worker, now)
        with suppress(ConflictError):  # Another worker is at it.
            reached = stream_time(store, source, config.input_topics, latest := self.clock.now(now))
            if self.queue:
                self.queue.now = latest
            while OLD_WINDOW in (counters := read_counters(store)):
                upgrade(self._writer, latest)
            while expiry := Expiry(store, config, counters, reached):
                if expiry.ended:
                    yield self._assumptions.at_end(expiry, claim)
                else:
                    expiry.write(claim)
                counters = read_counters(store)
            while report := self._assumptions.early(counters, reached):
                yield report
                counters = read_counters(store)

    def _pass_over_decisions(self, batch: Batch, keys: list[bytes]) -> None:
        """Those that the store has had, and those whose events have come and gone."""
        records, replica = batch.records, self._replica
        if not replica.epoch_is_stale:  # Else the store may have lost what it was told.
            own = (i for i, epoch in batch.decisions.items() if epoch == replica.epoch)
            records.pass_over(i for i in own if i not in batch.referrals)
        if told := records.unlearned(list(batch.decisions)):
            # The positions are read first, so each event below them has had its entry by then.
            positions = self._store.positions().items()
            ends = {log_name(stream, one.identity): one.offset for stream, one in positions}
            late = [i for i in told if precedes(records.origins[i], math.inf, ends, 0)]
            stored = self._store.rows(ENTRIES, map(keys.__getitem__, late))
            records.pass_over(i for i in late if not stored[keys[i]])

    def _look_up(self, spoken_of: set[bytes], events: list[bytes]) -> Rows:
        keys = [*spoken_of, *(events if self._cautious else ())]
        stored = self._store.rows(ENTRIES, keys)
        if self._cautious and events:
            surprise = any(stored[key] for key in events if key not in spoken_of)
            self._cautious = _CAUTIOUS_BATCHES if surprise else self._cautious - 1
        return stored

    def _arrivals(self, batch: Batch, features: Features, new: dict[bytes, int]) -> Arrivals:
        keys, records = list(new), list(new.values())
        size, pointers = block_size(self._replica.model), list[int]()
        arrivals = Arrivals(Edit(), records, [], size)
        if not records:
            return arrivals
        edit, first_block = arrivals.edit, secrets.randbits(40)
        groups = edit.appended[WINDOW.table] = []
        for number, start in enumerate(range(0, len(keys), size), first_block):
            own, block = keys[start : start + size], b"%d" % number
            pointers += range(number * MOST_IN_BLOCK, number * MOST_IN_BLOCK + len(own))
            at = self._time_of(batch.records, records[start : start + size])
            groups.append(encode_group(Group(at, b"".join(own), block)))
            arrivals.blocks.append(block)
        events, config = list(map(features.events.__getitem__, records)), self._replica.config
        columns: list[Iterable[Any]] = [kept_fields(events, config), pointers]
        for column in (batch.records.timestamps, batch.records.origins):
            columns.append(map(column.__getitem__, records))
        if config.follows_decisions or batch.answers or batch.times or batch.weights:
            columns += self._other_columns(batch, records)
        edit.new[ENTRIES] = dict(zip(keys, encode_each(map(Arrival, *columns)), strict=True))
        edit.new[SERVED] = dict.fromkeys(arrivals.blocks, UNFILLED)
        edit.expected[COUNTERS], edit.sums[SIZE] = {OLD_WINDOW: b""}, len(keys)
        return arrivals

    def _other_columns(self, batch: Batch, records: list[int]) -> list[Iterable[Any]]:
        """The rest of an `Arrival`. It has its id where no label may come to name it."""
        is_named = self._bounds.assume or batch.answers
        published = set(batch.records.unpublished(records) if self._is_own(batch) else ())
        return [
            [str(batch.ids[record]) if is_named else "" for record in records],
            [batch.answers.get(record, b"").decode() for record in records],
            map(batch.own_time, records),
            [batch.weights.get(record, 1.0) for record in records],
            map(published.__contains__, records),
            map(batch.choices.get, records),
        ]

    def _is_own(self, batch: Batch) -> bool:
        config = self._replica.config
        return config.follows_decisions and batch.records.are_served_by(config)

    def _time_of(self, records: Records, some: Iterable[int]) -> float:
        """When the window of these records begins."""
        # What is assumed must not depend on whether a record was read live or in a replay.
        config = self._replica.config
        times = (
            records.paced if config.is_closed_loop or config.has_event_time else records.first_seen
        )
        return max(map(times.__getitem__, some))


def _rename_clashes(batch: Batch, keys: list[bytes], stored: Rows) -> bool:
    """A record with no id is named by its offset, which a topic that is made again uses again."""
    renamed = False
    for record in batch.records.unlearned(sorted(batch.nameless - batch.erased)):
        origin, row = batch.records.origins[record], stored.get(keys[record])
        if origin and row and not batch.ids[record].endswith(origin[0]):
            entry = decode_entry(row)
            if not entry.is_waiting and entry.origin != origin:
                batch.ids[record], renamed = f"{batch.ids[record]}@{origin[0]}", True
    return renamed
