"""The building blocks of the config: strict sections, and errors that name the key."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from streamnb import limits
from streamnb.errors import ConfigError, nearest, printable, quote, unknown
from streamnb.fields.values import as_text, canonical

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


def seconds(duration: object) -> float:
    """Read a duration such as `90s`, `15m`, `24h` or `7d`."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([smhd])", str(duration).strip())
    if not match:
        raise ValueError(f'{quote(duration)} is not a duration such as "90s", "15m", "24h", "7d"')
    return float(match[1]) * _SECONDS[match[2]]


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _name(value: object) -> str:
    if not as_text(value):
        raise ValueError("a name cannot be blank")
    return value.strip() if isinstance(value, str) else as_text(value)


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


Commas = BeforeValidator(_split)
"""Lets a list be given as text with commas, as in a variable."""
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, BeforeValidator(_name)]
Amount = Annotated[float, Field(ge=0, le=limits.MAGNITUDE), BeforeValidator(_not_a_flag)]


def distinct(names: list[str]) -> list[str]:
    seen: dict[str, str] = {}
    for name in names:
        if canonical(name) in seen:
            raise ValueError(f"{quote(seen[canonical(name)])} and {quote(name)} are the same")
        seen[canonical(name)] = name
    return names


def distribution(table: dict[str, float]) -> dict[str, float]:
    if not math.isclose(total := sum(table.values()), 1, abs_tol=1e-6):
        raise ValueError(f"the probabilities add up to {total:g}, not 1")
    return table


class Options(BaseModel):
    """A table of the config, which takes no key that it does not know."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        """Validate, turning the first fault into a ConfigError that names its key."""
        try:
            return cls.model_validate(settings)
        except pydantic.ValidationError as error:
            raise ConfigError(printable(_describe(error.errors()[0]))) from None

    @staticmethod
    def either(table: Any, otherwise: Any) -> PlainValidator:
        """A value with two forms, whose faults are told for the form that was meant."""
        adapters = {True: TypeAdapter(table), False: TypeAdapter(otherwise)}
        return PlainValidator(
            lambda value: adapters[isinstance(value, Mapping | BaseModel)].validate_python(value)
        )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, settings: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in settings if isinstance(settings, Mapping) else ():
            if key not in known:
                context = {"key": str(key), "nearest": nearest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key", context)
        return settings


NUMBER_VIEWS = ("bands", "pairs", "joint", "trees", "recent")


class FeatureSpec(Options):
    """The options that every feature type has. Each type's file extends them."""

    numeric: ClassVar[bool] = False
    """Whether its fields hold numbers."""
    counted_by: ClassVar[frozenset[str]] = frozenset()
    """The options that decide what is counted, and so cannot change on a trained model."""
    offers: ClassVar[tuple[str, ...]] = ()
    """The terms that a weighed model derives from it."""

    type: str
    field: Annotated[str, Field(min_length=1)] | None = None
    """Default: the feature's name. `a.b` reaches into an object, unless a key is spelt just so. In
    a list, `a.0` is the first item, and `a.b` is every item's `b`."""
    views: Annotated[list[str], Commas] | None = None
    """Which derived terms to count. Default: all that the type has."""

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        for view in (view for view in self.views or () if view not in self.offers):
            offered = ", ".join(self.offers) or "none"
            raise ValueError(f"views: {quote(view)} is not one of this type's views ({offered})")
        return self

    def has_view(self, view: str) -> bool:
        return view in (self.offers if self.views is None else self.views)

    def reads(self, name: str) -> list[str]:
        """The fields of an event that the feature of this name reads."""
        return [self.field or name]

    def fingerprint(self, name: str) -> dict[str, Any]:
        """What the store keeps of this definition."""
        options = self.model_dump(mode="json", include=set(self.counted_by))
        return {"type": self.type, "fields": self.reads(name), **options}

    @property
    def stands_alone(self) -> bool:
        """Whether it needs a likelihood of its own, not one shared with others of its type."""
        return False

    def is_shaped(self, alpha: float) -> bool:
        """Whether its options, or the model's `alpha`, change the textbook's formula."""
        return False

    def needs_replica(self, *, forgets: bool) -> str | None:
        """The option, if any, that cannot be served without the whole table at hand."""
        return None


def _describe(error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    context = error.get("ctx", {})
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "unknown_key":
        given, valid = (".".join([*path, context[part]]) for part in ("key", "nearest"))
        return f"{given}: unknown key; the nearest valid one is {valid}"
    if error["type"] == "missing":
        message = "this is required"
    elif error["type"] in ("model_type", "dict_type"):
        message = "expected a table"
    elif error["type"] == "string_pattern_mismatch":
        message = (
            f"{quote(error['input'])} is not a short name of ASCII letters and digits, "
            "with '.', '_' or '-' between them"
        )
    elif error["type"] == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = unknown(str(error["input"]), f"one of {context['expected']}", choices)
    elif error["type"] != "value_error":
        message = message[0].lower() + message[1:]
    return f"{'.'.join(path)}: {message}" if path else message
