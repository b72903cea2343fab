"""The worker's model as a library."""

import io
import os
import secrets
import time
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal, NotRequired, Self, TypedDict, cast

import msgspec

from streamnb import limits
from streamnb.config import Config, EventsSection, load_config
from streamnb.errors import ConfigError, InputError, quote
from streamnb.fields.frames import event_of, events_of
from streamnb.fields.parsing import BadValues, Problems, by_event, parse_each
from streamnb.fields.paths import Event, FieldNames, field_values
from streamnb.fields.values import as_text, kind, label_text, moment, weight
from streamnb.model import relabelling
from streamnb.model.analysis.explanation import explain
from streamnb.model.decisions import predict
from streamnb.model.inputs import Inputs
from streamnb.model.learning import Changes, Removals, apply
from streamnb.model.loading import learn_all
from streamnb.model.predictions import Predictions, by_name
from streamnb.model.spec import ModelSection, ModelSpec
from streamnb.model.tables.aliases import ClassChange
from streamnb.model.tables.scopes import scope_of
from streamnb.replica.replica import Replica, replica_of, untrained
from streamnb.replica.state import State
from streamnb.snapshots.backup import read_model
from streamnb.snapshots.format import Snapshot, is_snapshot, open_snapshot, write_snapshot
from streamnb.stores import open_store
from streamnb.stores.protocol import Head
from streamnb.transports.files.output import atomic_write, refuse_other_kind

Events = Sequence[Event] | Any
"""Dicts, or a frame or a series of pandas or Polars."""
Column = Sequence[object] | Any
"""A list, an array or a series, with an item for each event."""
Location = str | PathLike[str]


_OF_LABEL = {"labeled_at", "time", "weight"}


class Decision(TypedDict):
    """A whole prediction."""

    status: Literal["ok", "warming_up"]
    predicted: str | None
    decision: str | None
    probabilities: dict[str, float]
    risks: dict[str, float]
    model: str
    model_version: int
    tenant: NotRequired[str | None]
    novelty: NotRequired[float | None]


class Explained(Decision):
    """A prediction, with its log odds against the runner-up as a sum of shares."""

    against: str | None
    log_odds: float | None
    contributions: list[dict[str, Any]]


class Classifier:
    """Naive Bayes over text, categories and numbers, deciding by least risk.

    The arguments are the config's `[features]`, `[loss]` and `[tenants]`, and the keys of its
    `[model]`. Classes are always returned as strings.

    >>> model = Classifier(
    ...     features={"memo": "text", "amount": "gaussian"},
    ...     loss={"approve": {"legit": 0, "fraud": 10}, "block": {"legit": 1, "fraud": 0}},
    ... )
    >>> model.learn_one({"memo": "weekly shopping", "amount": 60}, "legit")
    >>> model.learn_one({"memo": "urgent gift cards", "amount": 900}, "fraud")
    >>> answer = model.decide_one({"memo": "gift shopping", "amount": 250})
    >>> answer["predicted"], round(answer["probabilities"]["fraud"], 2), answer["decision"]
    ('legit', 0.2, 'block')

    A bad argument raises ConfigError. A bad event raises InputError, and then nothing of that
    call is learned. Both are ValueErrors. An instance serves one thread at a time.
    """

    _shape = EventsSection()
    """Names the fields that give a label's time and weight."""
    _opened: tuple[Path, str | None] | None = None
    """The config and the store's URL, if it follows a store."""

    def __init__(
        self,
        features: Mapping[str, str | Mapping[str, Any]],
        loss: Mapping[Any, float | Mapping[Any, float | Mapping[str, Any]]] | None = None,
        *,
        name: str = "default",
        classes: Sequence[Any] | None = None,
        alpha: float = 1.0,
        prior: str | Mapping[Any, float] = "smoothed",
        min_labels: int = 1,
        fallback: str | None = None,
        calibrate: bool = False,
        half_life: float | str | None = None,
        weigh: bool | None = None,
        recent: int | None = None,
        descriptions: Mapping[Any, str] = {},
        tenants: Mapping[str, Any] | None = None,
    ) -> None:
        given = locals()
        section = {key: given[key] for key in ModelSection.model_fields if key in given}
        sections = {"model": section, "features": features, "loss": loss, "tenants": tenants}
        self._hold(State(ModelSpec.parse(sections)))

    @classmethod
    def from_config(cls, path: Location) -> Self:
        """An untrained classifier with a config's model, features and loss."""
        return cls.__new__(cls)._hold(State(load_config(Path(path))))

    @classmethod
    def open(cls, config: Location, store: str | None = None) -> Self:
        """The model in a config's store, for reading. Each call sees all that it has learned."""
        return cls.__new__(cls)._follow(Path(config).absolute(), store)

    @classmethod
    def load(cls, path: Location, config: Location | None = None) -> Self:
        """The model of a snapshot, with the settings that it was saved with or a config's."""
        spec = load_config(Path(config)) if config else None
        with open_snapshot(Path(path)) as snapshot:
            return cls.__new__(cls)._hold(read_model(snapshot, spec))

    def save(self, path: Location) -> None:
        """Write a snapshot, which `load` and `streamnb import` read."""
        refuse_other_kind(Path(path), "a snapshot", is_snapshot)
        with atomic_write(Path(path), private=True) as file:
            self._write(file)

    def learn_one(self, x: Event, y: object, sample_weight: float | None = None) -> None:
        """Learn that the event `x` has the class `y`. The label counts `sample_weight` times."""
        self.learn_many([event_of(x)], [y], None if sample_weight is None else [sample_weight])

    def learn_many(self, xs: Events, ys: Column, sample_weight: Column | None = None) -> None:
        """Learn events, each with its class and any weight."""
        model, (inputs, labels, times) = self._model, self._labelled(xs, ys, sample_weight)
        if surplus := model.classes.surplus(labels):
            too_many = f"a model has at most {limits.CLASSES:,} classes"
            _refuse(dict.fromkeys(map(labels.index, surplus), too_many), len(labels))
        learn_all(model, inputs, labels, times)

    def unlearn_one(self, x: Event, y: object, sample_weight: float | None = None) -> None:
        """Take away what `learn_one` counted when it was given the same arguments."""
        self.unlearn_many([event_of(x)], [y], None if sample_weight is None else [sample_weight])

    def unlearn_many(self, xs: Events, ys: Column, sample_weight: Column | None = None) -> None:
        model, (inputs, labels, _) = self._model, self._labelled(xs, ys, sample_weight)
        if model.forgets:
            raise ConfigError(
                "under half_life or recent, undoing a label takes knowing when it was learned, "
                "which only a worker's ledger does"
            )
        classes = model.classes
        for name, count in Counter(classes.normalised(labels)).items():
            held = classes.labels[slot] if (slot := classes.slot(name)) >= 0 else 0
            if count > held:
                what = f"{held:,} of the class {quote(name)}, not {count:,}"
                raise InputError(f"the model holds {what}")
        gone = Removals([*range(len(labels))], inputs, labels, [classes.clock] * len(labels), [])
        apply(model, Changes(inputs, [""] * len(labels), removals=[gone]), test=False)

    def label_counts(self, tenant: object = None) -> dict[str, int]:
        """How many labels each class has: in all, or of one tenant."""
        self._sync()
        return relabelling.held(self._model, self._scope(tenant))

    def rename_class(self, old: object, new: object, tenant: object = None) -> None:
        """Give a class another name. The old one stays an alias for later labels.

        >>> model = Classifier({"memo": "text"})
        >>> model.learn_many([{"memo": "refund"}, {"memo": "invoice"}], ["refunds", "bills"])
        >>> model.rename_class("bills", "billing")
        >>> model.merge_classes("refunds", "billing")
        >>> model.learn_one({"memo": "charged twice"}, "refunds")
        >>> model.label_counts()
        {'billing': 3}
        """
        self._relabel("rename", old, new, tenant)

    def merge_classes(self, old: object, into: object, tenant: object = None) -> None:
        """Make a class, or a list of them, a part of another."""
        self._relabel("merge", old, into, tenant)

    def drop_class(self, old: object, tenant: object = None) -> None:
        """Forget the labels of a class, or of a list of them, and pass over any that come later."""
        self._relabel("drop", old, None, tenant)

    def predict_one(self, x: Event) -> str | None:
        """The most probable class; None while no class is known."""
        return self.predict_many([event_of(x)])[0]

    def predict_many(self, xs: Events) -> list[str | None]:
        inputs = self._read(xs)
        return predict(self._model, inputs).predicted

    def predict_proba_one(self, x: Event) -> dict[str, float]:
        """The probability of each class.

        >>> model = Classifier({"sky": "categorical"})
        >>> model.learn_many([{"sky": "clear"}, {"sky": "grey"}], ["dry", "wet"])
        >>> {name: round(p, 3) for name, p in model.predict_proba_one({"sky": "grey"}).items()}
        {'dry': 0.333, 'wet': 0.667}
        """
        return self.predict_proba_many([event_of(x)])[0]

    def predict_proba_many(self, xs: Events) -> list[dict[str, float]]:
        inputs, model = self._read(xs), self._model
        if model.tenants:
            return predict(model, inputs).probability_dicts()
        return by_name(model.classes.listed, model.posterior(inputs).probabilities)

    def decide_one(self, x: Event) -> Decision:
        """The action of least risk, with the probabilities and risks behind it."""
        return self.decide_many([event_of(x)])[0]

    def decide_many(self, xs: Events) -> list[Decision]:
        return self._decide(self._read(xs))[0]

    def explain_one(self, x: Event) -> Explained:
        """The decision, and what the prior, each feature and each token added to it."""
        return self.explain_many([event_of(x)])[0]

    def explain_many(self, xs: Events) -> list[Explained]:
        decisions, made = self._decide(inputs := self._read(xs))
        causes = msgspec.to_builtins(explain(self._model, inputs, made))
        return [cast(Explained, one | why) for one, why in zip(decisions, causes, strict=True)]

    def __getstate__(self) -> dict[str, Any]:
        """A snapshot, which every later release reads; or where to open the store again."""
        if self._opened:
            return {"config": str(self._opened[0]), "store": self._opened[1]}
        self._write(file := io.BytesIO())
        return {"snapshot": file.getvalue(), "shape": self._shape.model_dump(include=_OF_LABEL)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "config" in state:
            self._follow(Path(state["config"]), state["store"])
        else:
            self._shape = EventsSection(**state.get("shape") or {"labeled_at": state["labeled_at"]})
            self._hold(read_model(Snapshot(io.BytesIO(state["snapshot"]), "the pickle")))

    def _hold(self, state: State) -> Self:
        self._state, self._model = state, state.model
        if isinstance(state.model.spec, Config):
            self._shape = state.model.spec.events
        of_label = filter(None, self._shape.model_dump(include=_OF_LABEL).values())
        self._names = FieldNames([*state.model.spec.fields, *of_label])
        return self

    def _take_counts(self, other: "Classifier", spec: ModelSpec | None = None) -> Self:
        """Go on from a classifier that has only some of these features, or other settings."""
        other._write(file := io.BytesIO())
        snapshot = Snapshot(io.BytesIO(file.getvalue()), "the model")
        return self._hold(read_model(snapshot, spec or self._model.spec))

    def _follow(self, path: Path, url: str | None) -> Self:
        config = load_config(path, url)
        store = open_store(config, create=False)
        weakref.finalize(self, store.close)
        if store.head() is None:
            raise untrained(config, store)
        (replica := replica_of(config, store, "replica")).sync()
        self._opened, self._process = (path, url), os.getpid()
        return self._hold(replica)

    def _sync(self) -> None:
        if self._opened and self._process != os.getpid():  # A connection must not cross a fork.
            self._follow(*self._opened)
        elif isinstance(self._state, Replica):
            self._state.sync()

    def _write(self, file: IO[bytes]) -> None:
        self._sync()
        write_snapshot(file, self._model.spec, Head("", 0, ""), {}, self._state.whole())

    def _refuse_if_opened(self) -> None:
        if self._opened:
            raise ConfigError("an opened model is read-only; `save` and `load` it for a copy")

    def _scope(self, tenant: object) -> str:
        if tenant is not None and not (self._model.tenants and as_text(tenant)):
            raise ConfigError("`tenant` needs a name, and a model with `tenants`")
        return "" if tenant is None else scope_of(as_text(tenant))

    def _relabel(
        self, action: relabelling.Action, old: object, new: object, tenant: object
    ) -> None:
        self._refuse_if_opened()
        model, scope = self._model, self._scope(tenant)
        is_several = isinstance(old, list | tuple | set) and action != "rename"
        names = list(map(label_text, cast(Any, old) if is_several else [old]))
        found = relabelling.check(model, action, names, label_text(new), scope)
        if not found.old:
            return
        change = ClassChange(
            [*found.old], found.new or "", scope, secrets.token_hex(8), time.time()
        )
        spec = relabelling.follow_in_spec(model.spec, change)
        relabelling.begin(model, change)
        relabelling.finish(model)
        if spec is not model.spec:
            self._take_counts(self, spec)

    def _decide(self, inputs: Inputs) -> tuple[list[Decision], Predictions]:
        model = self._model
        _refuse(by_event(model.loss.unusable(inputs.amounts)), len(inputs))
        made = predict(model, inputs)
        numbers = made.probability_dicts(), made.risk_dicts()
        rows = zip(made.statuses(), made.predicted, made.decisions, *numbers, strict=True)
        decisions: list[Decision] = [
            {
                "status": status,
                "predicted": predicted,
                "decision": decision,
                "probabilities": probabilities,
                "risks": risks,
                "model": model.spec.model.name,
                "model_version": model.classes.version,
            }
            for status, predicted, decision, probabilities, risks in rows
        ]
        for one, tenant in zip(decisions, inputs.names if model.tenants else (), strict=False):
            one["tenant"] = tenant or None
        for one, novelty in zip(decisions, made.novelties(), strict=False):
            one["novelty"] = novelty
        return decisions, made

    def _labelled(self, xs: Events, ys: Any, ws: Any) -> tuple[Inputs, list[str], list[float]]:
        """The events as the model reads them, their labels, and the times that those decay by."""
        self._refuse_if_opened()
        if not hasattr(ys, "__len__") or hasattr(ys, "columns"):
            raise InputError(f"expected a list or a series of labels, not {kind(ys)}")
        xs, classes, now = self._events(xs), self._model.classes, time.time()
        for name, column in (("labels", ys), ("weights", ys if ws is None else ws)):
            if len(xs) != (count := len(column) if hasattr(column, "__len__") else 1):
                raise InputError(f"there are {len(xs):,} events but {count:,} {name}")
        # No ledger keeps the vectors here, so each must come out the same when it is unlearned.
        inputs, times = self._inputs(self._model.with_vectors(xs, alone=True)), []
        problems: BadValues = {}
        ys, dropped = self._current(list(ys), inputs) if classes.aliases else (list(ys), set())
        labels = parse_each(ys, classes.read, "y", problems)
        if classes.is_timed:
            field = self._shape.time or self._shape.labeled_at
            given = parse_each(field_values(xs, field), moment, field, problems)
            times = [now if at is None else min(at, now) for at in given]
        field = self._shape.weight if ws is None else "sample_weight"
        ws = field_values(xs, field) if ws is None else list(ws)
        weights = [] if ws.count(None) == len(ws) else parse_each(ws, weight, field, problems)
        if problems:
            _refuse(by_event(problems), len(xs))
        if "" in labels:
            missing = {at for at, label in enumerate(labels) if not label} - dropped
            _refuse(dict.fromkeys(missing, "the label is missing"), len(xs))
        if not (weights or dropped):
            return inputs, labels, times
        kept = [at for at, label in enumerate(labels) if label]
        if weights:
            kept = [at for at in kept if weights[at] != 0]
            inputs = inputs.weighted([one or 1.0 for one in weights])
        return inputs.take(kept), [labels[at] for at in kept], times and [times[at] for at in kept]

    def _current(self, ys: list[Any], inputs: Inputs) -> tuple[list[Any], set[int]]:
        """The labels by their classes' present names, and the places of those that were dropped."""
        aliases, dropped = self._model.classes.aliases, set()
        for at, label in enumerate(parse_each(ys, label_text, "y", {})):
            if label in aliases:
                tenant = inputs.names[at] if self._model.tenants else ""
                ys[at] = aliases.current(label, tenant and scope_of(tenant))
                dropped |= set() if ys[at] else {at}
        return ys, dropped

    def _read(self, xs: Events) -> Inputs:
        if self._opened:
            self._sync()
        return self._inputs(self._events(xs))

    def _events(self, xs: Events) -> Sequence[Event]:
        if type(xs) is list and self._names.are_plain(xs):
            return xs
        xs = events_of(xs, self._model.spec.feature_fields)
        if set(map(type, xs)) != {dict}:
            odd = {i: x for i, x in enumerate(xs) if not isinstance(x, Mapping)}
            _refuse({i: f"expected a dict, not {kind(x)}" for i, x in odd.items()}, len(xs))
            xs = list(map(dict, xs))  # A `defaultdict` would make up the fields that it lacks.
        ambiguous: Problems = {}
        xs = self._names.match(xs, ambiguous)
        _refuse(ambiguous, len(xs))
        return xs

    def _inputs(self, xs: Sequence[Event]) -> Inputs:
        problems: BadValues = {}
        inputs = self._model.read(xs, problems)
        if refused := by_event(problems) if problems else self._model.fieldless(xs):
            _refuse(refused, len(xs))
        return inputs


def _refuse(problems: Problems, events: int) -> None:
    if problems:
        index = min(problems)
        raise InputError(f"event {index}: {problems[index]}" if events > 1 else problems[index])
