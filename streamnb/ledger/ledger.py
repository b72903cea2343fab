"""The ledger as a stage of the pipeline."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, compress
from typing import Any

from msgspec import structs

from streamnb.config.sections import FeedbackSection
from streamnb.errors import ConflictError, UnavailableError
from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.events.records import Records
from streamnb.ledger import unsent, window
from streamnb.ledger.assumption import assume
from streamnb.ledger.entry import ENTRIES, decode_entry, encode, keys_of
from streamnb.ledger.plan import Arrivals, Plan, with_entries
from streamnb.ledger.planning import Planner, configured_fields
from streamnb.ledger.progress import stream_time
from streamnb.ledger.review_queue import Item, ReviewQueue, leaving
from streamnb.ledger.scoring import Scored
from streamnb.ledger.served import MOST_IN_BLOCK, SERVED, UNFILLED, block_size, to_blocks
from streamnb.ledger.unsent import Claim
from streamnb.ledger.upgrade import upgrade
from streamnb.ledger.window import OLD_WINDOW, SIZE, WAITING, Group, encode_group
from streamnb.model.predictions import Predictions
from streamnb.monitoring.protocol import Report
from streamnb.replica.writer import Writer
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Rows
from streamnb.transports.protocol import SourceStatus

_CAUTIOUS_BATCHES = 100


class Ledger:
    """The ledger stage with `[feedback]`: events are remembered by id, and labels come and go."""

    def __init__(self, writer: Writer, bounds: FeedbackSection) -> None:
        self._writer, self._replica, self._store = writer, writer.replica, writer.replica.store
        self._bounds, self.worker = bounds, secrets.token_hex(8)
        most = review.max_queue if (review := self._replica.config.review) else 0
        self.queue = ReviewQueue(self._store, most) if most else None
        self._cautious = 1
        """For so many batches, look up the ids of unlabelled events. Otherwise take them to be
        new, as nearly all are: the store refuses the write if one is not."""

    def plan(self, batch: Batch, features: Features) -> Plan:
        """Turn a batch into label changes. Nothing is written."""
        records, keys = batch.records, keys_of(batch.names(range(len(batch.ids))))
        events = records.unlearned(features.unlabelled)
        statements = records.unlearned(sorted(features.labelled + features.feedback))
        event_keys = list(map(keys.__getitem__, events))
        spoken_of = set(map(keys.__getitem__, statements))
        stored = self._look_up(spoken_of, event_keys)

        # Most events are new and no label speaks of them, so their order does not matter.
        in_order = spoken_of.union(key for key, row in stored.items() if row)
        planner, is_statement = Planner(self._replica, batch, features, stored), set(statements)
        related = compress(events, map(in_order.__contains__, event_keys))
        for record in sorted(chain(statements, related)):
            (planner.statement if record in is_statement else planner.event)(record, keys[record])
        first_of = dict(zip(event_keys, events, strict=True))
        if len(first_of) < len(events):
            first_of = planner.one_each(event_keys, events, in_order)
        for key in in_order:
            first_of.pop(key, None)
        plan = planner.finish(max([-1, *events[-1:], *statements[-1:]]) + 1)
        plan.arrivals = arrivals = self._arrivals(batch, features, first_of)
        if planner.touches_labels:
            plan.entries, plan.edit = planner.entries, self._edit(planner, stored, records)
        elif planner.entries:  # Events that came again. None of them has a label to move.
            arrivals.edit.expected[ENTRIES] = {key: stored[key] for key in planner.entries}
            arrivals.edit = with_entries(arrivals.edit, planner.entries, 0)
        return plan

    def refused(self) -> None:
        """Note that the store did not take a plan."""
        self._cautious = _CAUTIOUS_BATCHES

    def keep(self, batch: Batch, features: Features, plan: Plan, scored: Scored) -> list[int]:
        """Store the predictions of the events that are new to the ledger. Returns those records."""
        records = batch.records
        if arrived := plan.arrivals.records:
            times = list(map(records.timestamps.__getitem__, arrived))
            self._keep_first(plan.arrivals, scored.of(arrived).predictions, times)
        # After a crash, an assumed label must follow the decision that is now published.
        again = records.interrupted(features.unlabelled)
        if renewed := sorted(records.unpublished(plan.renewed) + again * bool(self._bounds.assume)):
            self._keep_instead(batch, renewed, scored.of(renewed).predictions)
        return sorted({*arrived, *again, *renewed})

    def enqueue(self, batch: Batch, features: Features, new: Scored, reviews: Any) -> None:
        """Queue those of the `new` events that have a reason and a message among the `reviews`."""
        records, made = new.of([record for record in new.records if record in reviews])
        amounts, now = features.inputs.amounts[records], batch.records.now
        regrets = self._replica.model.loss.regrets(made.probabilities, amounts)
        offered, keys = {}, keys_of(batch.names(records))
        for key, at, regret in zip(keys, records, regrets.clip(0).tolist(), strict=True):
            offered[key] = Item(regret, reviews[at][0] == "audit", now), reviews[at][1]
        with suppress(ConflictError, UnavailableError):  # The batch is stored, and must go out.
            if self.queue:
                self.queue.add(offered)

    def _keep_first(self, arrivals: Arrivals, made: Predictions, times: list[float]) -> None:
        blocks = to_blocks(self._replica.model, made, times, arrivals.block_size)
        rows = {SERVED: dict(zip(arrivals.blocks, blocks, strict=True))}
        # Without its prediction a label is judged by a new one, so this is not worth a second try.
        with suppress(ConflictError, UnavailableError):
            unfilled = {SERVED: dict.fromkeys(arrivals.blocks, UNFILLED)}
            self._store.advance({}, Edit(unfilled, rows=rows))

    def _keep_instead(self, batch: Batch, records: list[int], made: Predictions) -> None:
        """Store these predictions of remembered events, in the place of any earlier ones."""
        keys = keys_of(batch.names(records))
        times = [batch.records.timestamps[record] for record in records]
        blocks = dict(zip(keys, to_blocks(self._replica.model, made, times, 1), strict=True))
        ids = {key: str(batch.ids[record]) for key, record in zip(keys, records, strict=True)}
        with suppress(ConflictError, UnavailableError):
            stored = self._store.read({ENTRIES: keys})[1][ENTRIES]
            entries = ((key, decode_entry(row)) for key, row in stored.items() if row)
            rows = {
                key: encode(structs.replace(entry, served=blocks[key], id=entry.id or ids[key]))
                for key, entry in entries
                if entry.fields and not entry.tick
            }
            self._store.advance({}, Edit({ENTRIES: stored}, rows={ENTRIES: rows}))

    def expire(self, now: float, source: SourceStatus) -> Iterable[Report]:
        """Forget the ids that are past the bounds, and tell of any labels that are assumed."""
        store, bounds, claim = self._store, self._bounds, Claim(self.worker, now)
        config, reached = self._replica.config, now
        if config.keeps_stream_time:
            reached = stream_time(store, source, config.input_topics, now)
        while OLD_WINDOW in (counters := window.read_counters(store)):
            upgrade(self._writer, now)
        with suppress(ConflictError):  # Another worker is at it.
            while expiry := window.overdue(store, counters, bounds, reached, claim):
                if bounds.assume and expiry.ended:
                    yield assume(self._writer, expiry, bounds)
                else:
                    store.advance({}, expiry.edit)
                    if expiry.ids < window.MOST_ASSUMED:
                        return
                counters = window.read_counters(store)

    def _look_up(self, spoken_of: set[bytes], events: list[bytes]) -> Rows:
        keys = [*spoken_of, *(events if self._cautious else ())]
        stored = self._store.read({ENTRIES: keys})[1][ENTRIES] if keys else {}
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
        for number, start in enumerate(range(0, len(keys), size), first_block):
            own, block = keys[start : start + size], b"%d" % number
            pointers += range(number * MOST_IN_BLOCK, number * MOST_IN_BLOCK + len(own))
            at = self._time_of(batch.records, records[start : start + size])
            edit.appended.append(encode_group(Group(at, b"".join(own), block)))
            arrivals.blocks.append(block)
        events = list(map(features.events.__getitem__, records))
        # Such a tuple is an `Entry` that ends before its defaults.
        columns: list[list[Any]] = [configured_fields(events, self._replica.config), pointers]
        if self._bounds.assume:  # No label will come to name these events.
            columns.append([str(batch.ids[record]) for record in records])
        entries = zip(*columns, strict=True)
        edit.new[ENTRIES] = dict(zip(keys, map(encode, entries), strict=True))
        edit.new[SERVED] = dict.fromkeys(arrivals.blocks, UNFILLED)
        edit.expected[COUNTERS], edit.sums[SIZE] = {OLD_WINDOW: b""}, len(keys)
        return arrivals

    def _edit(self, planner: Planner, stored: Rows, records: Records) -> Edit:
        entries, at = planner.entries, self._time_of(records, range(len(records.values)))
        new = [key for key in entries if not stored[key]]
        known = {key: entries[key] for key in entries if stored[key]} if self.queue else {}
        labelled = [key for key, entry in known.items() if entry.has_label or entry.erased]
        letters = unsent.stored(planner.unsent, Claim(self.worker, records.now))
        return Edit(
            expected={COUNTERS: {OLD_WINDOW: b""}, ENTRIES: {key: stored[key] for key in entries}},
            rows=letters | leaving(labelled),
            sums={SIZE: len(new), WAITING: planner.waiting},
            appended=window.group_of(new, [key for key in new if entries[key].is_waiting], at),
        )

    def _time_of(self, records: Records, some: Iterable[int]) -> float:
        """When the window of these records begins."""
        if not self._replica.config.keeps_stream_time:
            return records.now
        # What is assumed must not depend on whether a record was read live or in a replay.
        times = records.timestamps if self._bounds.assume else records.first_seen
        return max(map(times.__getitem__, some))
