"""The worker's model as a library: in memory, with no Kafka and no store."""

import time
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NotRequired, Self, TypedDict

from streamnb import limits
from streamnb.config import Config, load_config
from streamnb.errors import InputError
from streamnb.fields.parsing import BadValues, Problems, by_event, parse_each
from streamnb.fields.paths import Event, field_values
from streamnb.fields.values import kind, moment
from streamnb.model.inputs import Inputs
from streamnb.model.learning import Changes, apply
from streamnb.model.naive_bayes import Model
from streamnb.model.predictions import by_name
from streamnb.model.spec import ModelSpec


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

    def __init__(
        self,
        features: Mapping[str, str | Mapping[str, Any]],
        loss: Mapping[Any, Mapping[Any, float | Mapping[str, Any]]] | None = None,
        *,
        name: str = "default",
        classes: Sequence[Any] | None = None,
        alpha: float = 1.0,
        prior: str | Mapping[Any, float] = "smoothed",
        min_labels: int = 1,
        fallback: str | None = None,
        calibrate: bool = False,
        half_life: float | str | None = None,
        weigh: bool = False,
        recent: int | None = None,
        tenants: Mapping[str, Any] | None = None,
    ) -> None:
        section = {
            "name": name,
            "classes": classes,
            "alpha": alpha,
            "prior": prior,
            "min_labels": min_labels,
            "fallback": fallback,
            "calibrate": calibrate,
            "half_life": half_life,
            "weigh": weigh,
            "recent": recent,
        }
        sections = {"model": section, "features": features, "loss": loss, "tenants": tenants}
        self._model = Model(ModelSpec.parse(sections))

    @classmethod
    def from_config(cls, path: str | PathLike[str]) -> Self:
        """An untrained classifier with a config's model, features and loss."""
        classifier = cls.__new__(cls)
        classifier._model = Model(load_config(Path(path)))
        return classifier

    def learn_one(self, x: Event, y: object) -> None:
        """Learn that the event `x` has the class `y`."""
        self.learn_many([x], [y])

    def learn_many(self, xs: Sequence[Event], ys: Sequence[object]) -> None:
        """Learn a list of events, each with its class."""
        if not (hasattr(xs, "__len__") and hasattr(ys, "__len__")):
            raise InputError("expected a list of dicts and a list of labels")
        if len(xs) != len(ys):
            raise InputError(f"there are {len(xs):,} events but {len(ys):,} labels")
        model, inputs = self._model, self._read(xs)
        problems: BadValues = {}
        labels = parse_each(list(ys), model.classes.read, "y", problems)
        times = self._times(xs, problems) if model.classes.is_timed else []
        if problems:
            _refuse(by_event(problems), len(xs))
        if "" in labels:
            _refuse({labels.index(""): "the label is missing"}, len(xs))
        if surplus := model.classes.surplus(labels):
            too_many = f"a model has at most {limits.CLASSES:,} classes"
            _refuse(dict.fromkeys(map(labels.index, surplus), too_many), len(xs))
        if model.meta_learner:
            apply(model, Changes(inputs, labels, times))
        else:
            model.learn(inputs, labels, times)

    def predict_one(self, x: Event) -> str | None:
        """The most probable class; None while no class is known."""
        return self.predict_many([x])[0]

    def predict_many(self, xs: Sequence[Event]) -> list[str | None]:
        return self._model.predict(self._read(xs)).predicted

    def predict_proba_one(self, x: Event) -> dict[str, float]:
        """The probability of each class.

        >>> model = Classifier({"sky": "categorical"})
        >>> model.learn_many([{"sky": "clear"}, {"sky": "grey"}], ["dry", "wet"])
        >>> {name: round(p, 3) for name, p in model.predict_proba_one({"sky": "grey"}).items()}
        {'dry': 0.333, 'wet': 0.667}
        """
        return self.predict_proba_many([x])[0]

    def predict_proba_many(self, xs: Sequence[Event]) -> list[dict[str, float]]:
        model, inputs = self._model, self._read(xs)
        if model.tenants:
            return model.predict(inputs).probability_dicts()
        _, probabilities, _ = model.posterior(inputs, model.evidence(inputs))
        return by_name(model.classes.listed, probabilities)

    def decide_one(self, x: Event) -> Decision:
        """The action of least risk, with the probabilities and risks behind it."""
        return self.decide_many([x])[0]

    def decide_many(self, xs: Sequence[Event]) -> list[Decision]:
        model = self._model
        inputs = self._read(xs)
        _refuse(by_event(model.loss.unusable(inputs.amounts)), len(xs))
        made = model.predict(inputs)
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
        for one, tenant in zip(
            decisions, () if inputs.tenants is None else inputs.tenants, strict=False
        ):
            one["tenant"] = tenant or None
        return decisions

    def _times(self, xs: Sequence[Event], problems: BadValues) -> list[float]:
        spec, now = self._model.spec, time.time()
        field = spec.events.labeled_at if isinstance(spec, Config) else "labeled_at"
        given = parse_each(field_values(xs, field), moment, field, problems)
        return [now if at is None else min(at, now) for at in given]

    def _read(self, xs: Sequence[Event]) -> Inputs:
        if not isinstance(xs, list | tuple):
            raise InputError(f"expected a list of dicts, not {kind(xs)}")
        if set(map(type, xs)) != {dict}:
            odd = {i: x for i, x in enumerate(xs) if not isinstance(x, Mapping)}
            _refuse({i: f"expected a dict, not {kind(x)}" for i, x in odd.items()}, len(xs))
        problems: BadValues = {}
        inputs = self._model.read(xs, problems)
        _refuse(by_event(problems) if problems else self._model.fieldless(xs), len(xs))
        return inputs


def _refuse(problems: Problems, events: int) -> None:
    if problems:
        index = min(problems)
        raise InputError(f"event {index}: {problems[index]}" if events > 1 else problems[index])
