"""Learning a file, or a list, so that the order of its rows has no effect.

The counts are the same in any order, and so is the choice of the sample. That leaves the pairs'
evidence. It is taken as if the rows outside the sample had come first, and then the others in the
order of a hash.
"""

from collections.abc import Sequence

from msgspec import structs

from streamnb.fields.paths import Event, lookup
from streamnb.model.draws import Draws, Offers
from streamnb.model.inputs import Inputs
from streamnb.model.learning import (
    UNTESTED_STEP,
    Changes,
    add_pairs,
    apply,
    step_size,
)
from streamnb.model.model import Model
from streamnb.model.sample import Pair


def learn_all(model: Model, inputs: Inputs, labels: list[str], times: list[float]) -> None:
    """Learn labels that are all at hand, and whose predictions nobody wants."""
    if not model.has_head:
        model.learn(inputs, labels, times)
    elif model.forgets or len(labels) <= step_size(model, UNTESTED_STEP):
        apply(model, Changes(inputs, labels, times), test=False)
    else:
        events = model.labelled(inputs, labels, [])
        offers = model.head.offer(events, Draws())
        surplus = model.head.trim(events.heads, offers)
        offers = {place: one for place, one in offers.items() if one[0] not in surplus}
        # A class is written as its first label was, so it gets its slot in the given order.
        model.classes.prepare(labels)
        if rest := [place for place in range(len(labels)) if place not in offers]:
            model.learn(inputs.take(rest), model.classes.normalised([labels[i] for i in rest]))
        _replay(model, inputs, offers)
        model.head.refit(events.heads, afresh=True)


class Load:
    """Follows a file that is learned a batch at a time, to give its pairs their evidence anew."""

    def __init__(self) -> None:
        self.draws = Draws(provisional=True)
        self.events: dict[int, Event] = {}
        """Those that have a provisional pair, by their content."""

    def keep(self, model: Model, inputs: Inputs, events: Sequence[Event]) -> None:
        """Note labelled events of the file, which this load or an interrupted one has learned."""
        if wanted := {pair.content for pair in _provisional(model).values()}:
            fields = model.spec.fields
            found = zip(inputs.digests(len(model.likelihoods)).tolist(), events, strict=True)
            self.events = {key: event for key, event in self.events.items() if key in wanted}
            self.events |= {
                key: {field: lookup(event, field) for field in fields}
                for key, event in found
                if key in wanted
            }

    def finish(self, model: Model) -> dict[bytes, Pair]:
        """Give the pairs their lasting evidence, and fit the head. Returns them by their keys.

        Their rows are unlearned and learned again, which is not exact in a table that has been
        pruned. So a worker stores just the pairs, and not the model that this leaves.
        """
        model.head.trim(model.head.samples)
        pairs = {
            key: structs.replace(pair, provisional=False, leads=b"")
            for key, pair in _provisional(model).items()
            if pair.content in self.events
        }
        if pairs:
            inputs = model.read([self.events[pair.content] for pair in pairs.values()], {})
            labels = model.classes.normalised([pair.label for pair in pairs.values()])
            model.unlearn(inputs, labels, [model.classes.clock] * len(labels))
            _replay(model, inputs, dict(enumerate(pairs.items())))
            model.head.refit({pair.head for pair in pairs.values()}, afresh=True)
        return pairs


def _provisional(model: Model) -> dict[bytes, Pair]:
    samples = model.head.samples.values() if model.has_head and not model.forgets else ()
    return {key: pair for one in samples for key, pair in one.pairs.items() if pair.provisional}


def _replay(model: Model, inputs: Inputs, offers: Offers) -> None:
    """Learn the offered labels. Priorities would put a rare class last, so the order is another."""
    order = sorted(offers, key=lambda place: offers[place][1].priority * 1e6 % 1)
    for head in {pair.head for _, pair in offers.values()}:
        model.head.samples[head].state.run = "", 0
    while order:
        size = step_size(model, UNTESTED_STEP)
        step, order = order[:size], order[size:]
        labels = model.classes.normalised([offers[place][1].label for place in step])
        events = model.labelled(some := inputs.take(step), labels, [])
        events = events._replace(heads=[offers[place][1].head for place in step])
        add_pairs(model, some, events, dict(enumerate(map(offers.__getitem__, step))))
        model.learn(some, labels)
