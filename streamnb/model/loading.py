"""Learning a file, or a list, so that the order of its rows has no effect.

The counts are the same in any order, and so is the choice of the sample. That leaves the pairs'
evidence, which is taken as in cross-validation: from the counts of all rows but those of its fold.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high

from msgspec import structs

from streamnb.fields.paths import Event, lookup
from streamnb.model.draws import Draws, Offers
from streamnb.model.inputs import Inputs
from streamnb.model.learning import Changes, add_pairs, apply
from streamnb.model.model import Model
from streamnb.model.sample import Pair
from streamnb.model.terms.meaning import VECTOR

_FEWEST_FOLDS, _FOLDS = 3, 10


def learn_all(model: Model, inputs: Inputs, labels: list[str], times: list[float]) -> None:
    """Learn labels that are all at hand, and whose predictions nobody wants."""
    if not model.has_head:
        model.learn(inputs, labels, model.classes.settle(times))
    elif model.forgets or len(labels) <= max(model.classes.labels.sum(), 1):
        apply(model, Changes(inputs, labels, times), test=False)
    else:
        events = model.labelled(inputs, labels, [])
        offers = model.head.offer(events, Draws())
        surplus = model.head.trim(events.heads, offers)
        model.learn(inputs, labels)
        _cross_fit(model, inputs, {at: one for at, one in offers.items() if one[0] not in surplus})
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
            fields = [*model.spec.fields, *(VECTOR + name for name in model.spec.encoders)]
            found = zip(inputs.digests(len(model.likelihoods)), events, strict=True)
            self.events = {key: event for key, event in self.events.items() if key in wanted}
            for key, event in (pair for pair in found if pair[0] in wanted):
                self.events[key] = {field: lookup(event, field) for field in fields}

    def finish(self, model: Model) -> dict[bytes, Pair]:
        """Give the pairs their lasting evidence, and fit the head. Returns them by their keys.

        Their rows are unlearned and learned again, which is not exact in a table that has been
        pruned. So a worker stores just the pairs, and not the model that this leaves.
        """
        model.head.trim(model.head.samples)
        pairs = {k: pair for k, pair in _provisional(model).items() if pair.content in self.events}
        pairs = renewed(model, pairs, [self.events[pair.content] for pair in pairs.values()])
        model.head.refit({pair.head for pair in pairs.values()}, afresh=True)
        return pairs


def renewed(model: Model, pairs: dict[bytes, Pair], events: Sequence[Event]) -> dict[bytes, Pair]:
    """The pairs of these events, with evidence from the counts as they are now."""
    pairs = {key: structs.replace(one, provisional=False, leads=b"") for key, one in pairs.items()}
    if pairs:
        inputs = model.read(events, {}).weighted([pair.weight for pair in pairs.values()])
        _cross_fit(model, inputs, dict(enumerate(pairs.items())))
    return pairs


def _provisional(model: Model) -> dict[bytes, Pair]:
    samples = model.head.samples.values() if model.has_head and not model.forgets else ()
    return {key: pair for one in samples for key, pair in one.pairs.items() if pair.provisional}


def _cross_fit(model: Model, inputs: Inputs, offers: Offers) -> None:
    """Put in the pairs of labels that are counted, unlearning each fold while it is scored."""
    classes, pairs = model.classes, {place: pair for place, (_, pair) in offers.items()}
    order = sorted(pairs, key=lambda at: (pairs[at].head, pairs[at].label, pairs[at].priority))
    for head in {pair.head for pair in pairs.values()}:
        model.head.samples[head].state.run = "", 0
    # With more folds than labels a class, only some classes would be short of one, and each pair's
    # own among them. The head would then learn to favour whichever class has the fewest labels.
    sizes = Counter((pair.head, pair.label) for pair in pairs.values()).values()
    folds = min(max(median_high(sizes or [0]), _FEWEST_FOLDS), _FOLDS)
    for fold in filter(None, (order[start::folds] for start in range(folds))):
        some, labels = inputs.take(fold), classes.normalised([pairs[at].label for at in fold])
        events = model.labelled(some, labels, [])._replace(heads=[pairs[at].head for at in fold])
        model.unlearn(some, labels, [classes.clock] * len(fold))
        add_pairs(model, some, events, dict(enumerate(map(offers.__getitem__, fold))))
        model.learn(some, labels)
        classes.version -= 2 * len(fold)
