"""Labels that never come: at the end of its window, an event is labelled by its decision."""

from msgspec import structs

from streamnb.config.sections import FeedbackSection
from streamnb.ledger.entry import ASSUMED, ENTRIES, Entry, Statement, decode_entry
from streamnb.ledger.plan import note_guesses, with_entries
from streamnb.ledger.recount import Recount
from streamnb.ledger.served import recall
from streamnb.ledger.window import RENEWED, SIZE, Expiry, Group, encode_group, split
from streamnb.model.decisions import predict
from streamnb.model.verdicts import actions_taken, judged
from streamnb.monitoring.protocol import Report
from streamnb.replica.replica import Replica
from streamnb.replica.writer import Writer


def assume(writer: Writer, expiry: Expiry, bounds: FeedbackSection) -> Report:
    """Make the expiry's edit and count the assumed labels, in one write, and so exactly once.

    Those ids are kept for a second window, in which a real label still corrects them.
    """
    replica, edit = writer.replica, expiry.edit
    keys = [key for group in expiry.ended for key in split(group.keys)]
    stored = replica.store.read({ENTRIES: keys})[1][ENTRIES]
    entries = {key: decode_entry(row) for key, row in stored.items() if row}
    unlabelled = {key: e for key, e in entries.items() if not e.statements and e.served is not None}
    decisions = dict(zip(unlabelled, _decisions(replica, list(unlabelled.values())), strict=True))

    recount, assumed, groups = Recount(replica), dict[bytes, Entry](), list[bytes]()
    for group in expiry.ended:
        end = group.at + bounds.window
        due = [key for key in split(group.keys) if decisions.get(key) in bounds.assume]
        for key in due:
            assumed[key] = entry = entries[key]
            entry.add(Statement(end, bounds.assume[decisions[key]], ASSUMED))
            recount.change(key, entry)
        if due:
            groups.append(encode_group(Group(end, b"".join(due), renewed=True)))
    if not assumed:
        replica.store.advance({}, edit)
        return Report()

    expected = edit.expected | {ENTRIES: edit.expected[ENTRIES] | {k: stored[k] for k in assumed}}
    sums = edit.sums | {total: edit.sums[total] + len(assumed) for total in (SIZE, RENEWED)}
    edit = structs.replace(edit, expected=expected, sums=sums, appended=groups)
    changes, _ = recount.changes()
    with writer.transaction(*changes.all_inputs()):
        clock = replica.model.classes.clock
        note_guesses(recount.firsts, evaluations := writer.apply(changes))
        writer.commit(with_entries(edit, assumed, clock))
    return Report(verdicts=judged(replica.model, changes, evaluations), assumed_labels=len(assumed))


def _decisions(replica: Replica, entries: list[Entry]) -> list[str]:
    """Those that were served. One that a crash kept from being stored is made again."""
    model = replica.model
    inputs = model.read([entry.fields or {} for entry in entries], {})
    served = {at: entry.served for at, entry in enumerate(entries) if entry.served is not None}
    decisions: dict[int, str | None] = {}
    for made in recall(replica.store, model, served, inputs.amounts).evaluations:
        decisions |= zip(made.changes, actions_taken(model, made.predictions), strict=True)
    if lost := [place for place in served if place not in decisions]:
        replica.sync(inputs := inputs.take(lost))
        decisions |= zip(lost, actions_taken(model, predict(model, inputs)), strict=True)
    return [decisions[place] or "" for place in served]
