"""The shape of a topic's messages: their format, and where the event, id and label are in them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from streamnb.options import Name, Options, Text, distinct


def _distinct_keys(table: dict[str, str]) -> dict[str, str]:
    distinct(list(table))
    return table


class Derived(Options):
    """A label or labeler that is the same for all records, or is translated from a field."""

    value: Name | None = None
    field: Text | None = None
    map: Annotated[dict[Name, Name], Field(min_length=1), AfterValidator(_distinct_keys)] = {}

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if (self.value is None) == (self.field is None) or (self.value and self.map):
            raise ValueError('give {value = "..."}, or {field = "...", map = {...}}')
        return self


FieldOrDerived = Annotated[str | Derived, Options.either(table=Derived, otherwise=Text)]


class EventsSection(Options):
    """The config's `[events]`, or that with one topic's `[inputs]` laid over it."""

    format: Literal["json", "avro", "protobuf"] = "json"
    root: Text | None = None
    role: Literal["any", "events", "feedback"] = "any"
    on_delete: Literal["reject", "skip", "erase"] = "reject"
    on_bad_value: Literal["reject", "missing"] = "reject"
    id: Text = "id"
    label: FieldOrDerived = "label"
    retract: Text = "retract"
    labeler: FieldOrDerived = "labeler"
    labeled_at: Text = "labeled_at"
    time: Text | None = None
    weight: Text = "~weight"

    @property
    def label_field(self) -> str | None:
        """None if no field is read for the label."""
        return None if self.role == "events" else _field(self.label)

    @property
    def fields(self) -> list[str]:
        """The fields that say what a record is."""
        of_label = (_field(self.label), self.retract, _field(self.labeler), self.labeled_at)
        of_event = self.time, self.weight
        return [self.id, *filter(None, (*of_label * (self.role != "events"), *of_event))]

    def under(self, own: Self) -> Self:
        """This shape, with the keys that were given for one topic."""
        return self.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})


def _field(source: str | Derived) -> str | None:
    return source.field if isinstance(source, Derived) else source


JOURNAL = EventsSection.model_validate(
    {key: f"~{key}" for key in ("id", "label", "retract", "labeler", "labeled_at", "time")}
)
"""The shape of the journal's records, whose other keys are the event's fields."""
