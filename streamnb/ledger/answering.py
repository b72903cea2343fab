"""Letting only the first of two reviewers answer an event, whichever servers they ask.

With Kafka, a label reaches the ledger only when a worker has read it. So an answer is first noted
on its item in the queue, where every server sees it at once.
"""

from contextlib import suppress

from streamnb.errors import ConflictError
from streamnb.ledger.entry import ENTRIES, Entry, Statement, decode_entry, encode
from streamnb.ledger.review_queue import ITEMS, Item, decode_item
from streamnb.model.tables.classes import class_key
from streamnb.stores.protocol import Edit, Store, Tables

ANSWER_SECONDS = 3_600.0
"""An item whose answer has not reached the ledger within so long is offered again."""


class Answering:
    """One reviewer's answer to one event, from before it is sent until it has been."""

    def __init__(self, store: Store, key: bytes, said: Statement) -> None:
        self._store, self._key, self._said = store, key, said
        self._before = self._after = b""

    def take(self, now: float, *, overrule: bool) -> Statement | None:
        """Note the answer, unless it contradicts one that its reviewer cannot have seen.

        Returns that one.
        """
        key, said = self._key, self._said
        while True:
            stored, entry, item = self._read()
            holds = (item and item.answer) or (entry.latest() if entry.has_label else None)
            if holds and not overrule and _contradicts(said, holds):
                return holds
            item = item or Item(0, False, now)
            item.reviewer, item.until, item.answer = "", now + ANSWER_SECONDS, said
            rows = {ITEMS: {key: encode(item)}}
            if entry.review and not entry.is_from_page(said):
                entry.review.reviewers.append(class_key(said.labeler))
                rows[ENTRIES] = {key: encode(entry)}
            with suppress(ConflictError):
                self._store.advance({}, Edit(stored, rows=rows))
                self._before, self._after = stored[ITEMS][key], rows[ITEMS][key]
                return None

    def release(self) -> None:
        """Put the item back as it was, since the label was not sent."""
        with suppress(ConflictError):
            was, now = ({ITEMS: {self._key: row}} for row in (self._before, self._after))
            self._store.advance({}, Edit(now, rows=was))

    def has_answered(self) -> bool:
        """Whether this reviewer has ever labelled the event, and so has something to undo."""
        _, entry, item = self._read()
        given = [*entry.statements, *([item.answer] if item and item.answer else [])]
        return entry.is_from_page(self._said) or any(_is_own(self._said, one) for one in given)

    def _read(self) -> tuple[Tables, Entry, Item | None]:
        stored = self._store.read({ENTRIES: [self._key], ITEMS: [self._key]})[1]
        entry, item = stored[ENTRIES][self._key], stored[ITEMS][self._key]
        return (
            stored,
            decode_entry(entry) if entry else Entry(),
            decode_item(item) if item else None,
        )


def _is_own(said: Statement, other: Statement) -> bool:
    return class_key(said.labeler) == class_key(other.labeler)


def _contradicts(said: Statement, holds: Statement) -> bool:
    """Reviewers may correct themselves, but not with an answer that an old tab had kept."""
    is_correction = _is_own(said, holds) and said.at >= holds.at
    return class_key(said.label) != class_key(holds.label) and not is_correction
