"""Learning a table's row once, however often Debezium sends it, where no ledger holds its id."""

from xxhash import xxh3_64_digest, xxh3_128_digest

from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.ledger.entry import KEY_BYTES
from streamnb.ledger.rows import ROWS
from streamnb.stores.protocol import Edit, Store


def pass_over_repeats(store: Store, batch: Batch, features: Features) -> tuple[list[int], Edit]:
    """The labelled changes whose rows were learned before, and receipts for the other rows."""
    if not batch.changes:
        return [], Edit()
    labelled = batch.records.unlearned(features.labelled)
    own = [i for i in labelled if i in batch.changes and batch.changes[i].op]
    own = [i for i in own if i in batch.nameless or not batch.has_ledger]
    keys = {record: key for record in own if (key := _key(batch, record))}
    stored = store.rows(ROWS, keys.values())
    repeats, receipts = [], dict[bytes, bytes]()
    for record in own:
        change, key = batch.changes[record], keys.get(record)
        if key is None:
            repeats += [record] * change.had_label
            continue
        found = receipts.get(key) or stored[key]
        digest = xxh3_64_digest(ascii(batch.events[record]).encode())
        # An insert with other values is a new row, which has the key of one that was deleted.
        if found and (change.op != "c" or found == digest):
            repeats.append(record)
        else:
            receipts[key] = digest
    batch.records.pass_over(repeats)
    expected = {key: stored[key] for key in receipts}
    return repeats, Edit({ROWS: expected}, rows={ROWS: receipts}) if receipts else Edit()


def _key(batch: Batch, record: int) -> bytes | None:
    """A record's key is its row's primary key. Without one, the row goes by its id."""
    name = None if record in batch.journalled else batch.records.keys[record]
    if not name and record in batch.nameless:
        return None
    table = ascii(batch.changes[record].table).encode()
    return xxh3_128_digest(table + (name or batch.names([record])[0]))[:KEY_BYTES]
