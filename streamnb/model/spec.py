"""What a model is made of, as the user declares it."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from streamnb import limits
from streamnb.errors import quote, unknown
from streamnb.fields.values import as_text, canonical
from streamnb.model.likelihoods import parse_feature
from streamnb.options import Amount, FeatureSpec, Name, Options, distinct, distribution, seconds

_Number = Annotated[float, Field(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)]


class EventCost(Options):
    """A cost that depends on the event: times · field + plus. Below zero, it is a gain."""

    field: Annotated[str, Field(min_length=1)]
    times: _Number = 1.0
    plus: _Number = 0.0
    default: _Number | None = None
    """Stands in for the field where that is missing."""


Cost = Annotated[float | EventCost, Options.either(table=EventCost, otherwise=Amount)]
_Shares = Annotated[dict[Name, Amount], AfterValidator(distribution)]
_Rule = Literal["smoothed", "empirical", "uniform"]
Prior = Annotated[str | dict[str, float], Options.either(table=_Shares, otherwise=_Rule)]
Feature = Annotated[pydantic.SerializeAsAny[FeatureSpec], BeforeValidator(parse_feature)]
_LABELS: Any = pydantic.TypeAdapter(Annotated[float, Field(ge=1, le=1e15)])


def _half_life(value: object) -> float | timedelta | None:
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        value = timedelta(seconds=min(seconds(value), 1e11))
    if isinstance(value, timedelta) and value < timedelta(seconds=1):
        raise ValueError("a half-life in time is at least a second")
    if value is None or isinstance(value, timedelta):
        return value
    return float(_LABELS.validate_python(value))


class ModelSection(Options):
    """What the model is called, and how it learns."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")] = "default"
    """Names the model in the store, in predictions and in metrics."""
    classes: Annotated[list[Name], Field(min_length=2), AfterValidator(distinct)] | None = None
    """Any other label is rejected. Default: those of `[loss]` or `prior`, or else any label."""
    alpha: Amount = 1.0
    """Smoothing: 1 is Laplace's rule, 0 maximum likelihood, and any other value Lidstone's."""
    prior: Prior = "smoothed"
    """`"smoothed"`, `"empirical"`, `"uniform"`, or a table: `{legit = 0.99, fraud = 0.01}`."""
    min_labels: Annotated[int, Field(ge=0)] = 1
    """`status` is `warming_up` until two classes have this many labels each."""
    fallback: Name | None = None
    """The decision while warming up. With `[loss]`, it is one of those actions."""
    calibrate: bool = False
    """Learn honest probabilities for the textbook's model, at less cost than weighing."""
    half_life: Annotated[float | timedelta | None, PlainValidator(_half_life)] = None
    """A label weighs half after this many later labels, or after a duration such as `"7d"`."""
    shadow: bool = False
    """Learn and be measured beside a live model, without publishing."""
    weigh: bool | None = None
    """Learn how far to trust each piece of evidence. Default: true, unless `calibrate` is."""
    recent: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Add terms that follow drift, with this half-life in labels. Try 20."""
    descriptions: dict[Name, Name] = {}
    """By class: a text for the encoder. A declared class's default is its name."""

    @property
    def is_weighed(self) -> bool:
        return not self.calibrate if self.weigh is None else self.weigh


_Row = Annotated[float | dict[str, Cost], Options.either(table=dict[Name, Cost], otherwise=Amount)]
Loss = Annotated[dict[Name, _Row], Field(min_length=1)]
"""By action: its cost under each class, or one cost for all."""


def cells(loss: Loss, classes: Iterable[str] = ("",)) -> list[tuple[str, str, Cost]]:
    """Each cost, after its action and its class."""
    return [
        (action, name, cost)
        for action, row in loss.items()
        for name, cost in (row if isinstance(row, dict) else dict.fromkeys(classes, row)).items()
    ]


_Tenant = Annotated[str, BeforeValidator(as_text), Field(min_length=1)]


class TenantsSection(Options):
    """A model for each tenant, which starts from what all have taught."""

    field: Annotated[str, Field(min_length=1)]
    """A field, `"$key"`, `"$key.FIELD"` or `"$header.NAME"`."""
    strength: Annotated[float, Field(ge=1e-6, le=1e15)] = 100.0
    """The shared model weighs as much as this many of a tenant's own labels."""
    shared: bool = True
    """With `false`, nothing passes between tenants."""
    min_sharing: Annotated[int, Field(ge=1)] = 2
    """A word, a value or an undeclared class reaches a tenant once so many others have used it."""
    max: Annotated[int, Field(ge=1)] = 100_000
    """Past so many, new tenants use the shared model."""
    scoped_ids: bool = True
    """Each tenant has ids of its own, so feedback names the tenant too."""
    loss: dict[_Tenant, Loss] = {}
    """By tenant: its costs for some or all of the actions of `[loss]`."""
    descriptions: dict[_Tenant, dict[Name, Name]] = {}
    """By tenant: descriptions of classes for it alone."""


class ModelSpec(Options):
    """The sections of the config that the mathematics depends on."""

    model: ModelSection = ModelSection()
    features: Annotated[dict[Annotated[str, Field(min_length=1)], Feature], Field(min_length=1)]
    loss: Loss | None = None
    tenants: TenantsSection | None = None

    def settings(self) -> dict[str, Any]:
        """These sections in JSON's types, from which `parse` makes them again."""
        sections = set(ModelSpec.model_fields)
        given = self.model_dump(mode="json", include=sections, exclude_unset=True, warnings=False)
        if isinstance(half_life := self.model.half_life, timedelta):
            given["model"]["half_life"] = f"{half_life.total_seconds():f}s"
        return given

    @cached_property
    def classes(self) -> list[str] | None:
        """The declared classes, or None if they are discovered from the labels."""
        tables: list[Any] = [*(self.loss or {}).values(), self.model.prior]
        first = next((list(table) for table in tables if isinstance(table, dict)), None)
        return self.model.classes or first

    @cached_property
    def classes_are_actions(self) -> bool:
        """Whether each class is an action at 0-1 loss, since no action has costs by class."""
        return not any(isinstance(row, dict) for row in (self.loss or {}).values())

    @cached_property
    def actions(self) -> list[str]:
        """Those that the config names. Classes that are discovered may add to them."""
        return [*(self.classes or () if self.classes_are_actions else ()), *(self.loss or ())]

    @cached_property
    def encoders(self) -> dict[str, str]:
        """By text feature that has one."""
        each = ((name, getattr(spec, "encoder", None)) for name, spec in self.features.items())
        return {name: encoder for name, encoder in each if encoder}

    @cached_property
    def descriptions(self) -> dict[str, str]:
        """By class. A declared one's default is its name, if that has any letter."""
        named = (name for name in self.classes or () if any(map(str.isalpha, name)))
        given = {canonical(name) for name in self.model.descriptions}
        defaults = {
            name: re.sub(r"[_-]+", " ", name) for name in named if canonical(name) not in given
        }
        return defaults | self.model.descriptions if self.encoders else {}

    @cached_property
    def has_vectors(self) -> bool:
        return bool(self.encoders) or any(one.type == "vector" for one in self.features.values())

    @cached_property
    def feature_fields(self) -> list[str]:
        """The event's fields that features read."""
        return _unique(field for name, spec in self.features.items() for field in spec.reads(name))

    @cached_property
    def cost_fields(self) -> list[str]:
        """The event's fields that costs depend on."""
        tables = [self.loss or {}, *(self.tenants.loss.values() if self.tenants else ())]
        costs = (cost for table in tables for *_, cost in cells(table))
        return _unique(cost.field for cost in costs if isinstance(cost, EventCost))

    @cached_property
    def fields(self) -> list[str]:
        """All of an event's fields that the model reads."""
        tenant = [self.tenants.field] if self.tenants else []
        return _unique([*self.feature_fields, *self.cost_fields, *tenant])

    @cached_property
    def number_fields(self) -> list[str]:
        """The event's fields that are read as numbers."""
        specs = ((name, spec) for name, spec in self.features.items() if spec.numeric)
        return _unique([*(f for name, spec in specs for f in spec.reads(name)), *self.cost_fields])

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if self.classes is not None and not 2 <= len(self.classes) <= limits.CLASSES:
            raise ValueError(f"a model has from 2 to {limits.CLASSES:,} classes")
        for action, costs in (self.loss or {}).items():
            self._check_covers(f"loss.{action}", costs)
            if self.classes_are_actions and action in (self.classes or ()):
                raise ValueError(f"loss.{action}: that class is an action already, at 0-1 loss")
        if isinstance(self.model.prior, dict):
            self._check_covers("model.prior", self.model.prior)
        if self.loss and self.model.fallback is not None:
            self.check_action("model.fallback", self.model.fallback)
        return self

    @model_validator(mode="after")
    def _check_tenants_costs(self) -> Self:
        for name, table in self.tenants.loss.items() if self.tenants else ():
            if not self.loss:
                raise ValueError("tenants.loss needs a [loss], which says what the actions are")
            for action, costs in table.items():
                key = f"tenants.loss.{name}"
                if action not in self.loss:
                    raise ValueError(f"{key}: {unknown(action, 'an action', self.loss)}")
                if self.classes_are_actions and isinstance(costs, dict):
                    raise ValueError(f"{key}.{action}: give one cost for all classes, as in [loss]")
                self._check_covers(f"{key}.{action}", costs)
        return self

    @model_validator(mode="after")
    def _check_descriptions(self) -> Self:
        own = self.tenants.descriptions.items() if self.tenants else ()
        tables = {f"tenants.descriptions.{tenant}": texts for tenant, texts in own}
        described = set[str]()
        for key, texts in {"model.descriptions": self.model.descriptions, **tables}.items():
            described |= (names := set(map(canonical, texts)))
            if len(names) < len(texts):
                raise ValueError(f"{key}: a class is given twice")
            if len(described) > limits.CLASSES:
                raise ValueError(f"{key}: a model has at most {limits.CLASSES:,} classes")
            if texts and not self.encoders:
                raise ValueError(f"{key} needs a text feature with an `encoder`")
            for name in texts:
                self.check_class(key, name)
        return self

    def check_action(self, key: str, action: str) -> None:
        """Refuse an action that the model can never take."""
        is_open = self.classes_are_actions and not self.classes
        is_fallback = not self.loss and action == self.model.fallback
        if not (is_open or is_fallback or action in self.actions):
            raise ValueError(f"{key}: {unknown(action, 'an action', self.actions)}")

    def check_class(self, key: str, name: str) -> None:
        """Refuse a label that the model can never learn."""
        if self.classes and canonical(name) not in map(canonical, self.classes):
            raise ValueError(f"{key}: {unknown(name, 'a class', self.classes)}")

    def _check_covers(self, key: str, table: float | Mapping[str, Any]) -> None:
        if not isinstance(table, Mapping):
            return
        declared = {canonical(name): name for name in self.classes or ()}
        given = {canonical(name): name for name in table}
        if len(given) < len(list(table)):
            raise ValueError(f"{key}: a class is given twice")
        for name in given.values():
            self.check_class(key, name)
        for name in (declared[absent] for absent in declared if absent not in given):
            raise ValueError(f"{key}: nothing is given for the class {quote(name)}")


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
