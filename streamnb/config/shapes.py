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
    """Where a record has its event, id and label. `[inputs."TOPIC"]` takes the same keys."""

    format: Literal["json", "avro", "protobuf"] = "json"
    root: Text | None = None
    """The field that holds the event, if the message is an envelope."""
    role: Literal["any", "events", "feedback"] = "any"
    """`"events"` never reads a label. `"feedback"` reads no features, and skips a blank label."""
    on_delete: Literal["reject", "skip", "erase"] = "reject"
    """What a tombstone, a null root or a row marked `__deleted` does."""
    on_bad_value: Literal["reject", "missing"] = "reject"
    """`"missing"` drops the value, decides anyway, and lists the feature in `ignored`."""
    id: Text = "id"
    """A field, `"$key"`, `"$key.FIELD"` or `"$header.NAME"`. Label and labeler may be so too."""
    label: FieldOrDerived = "label"
    """Also `{value = "fraud"}`, or `{field = "verdict", map = {lost = "fraud"}}`, which skips a
    record with any other value. `labeler` takes these forms too."""
    retract: Text = "retract"
    labeler: FieldOrDerived = "labeler"
    labeled_at: Text = "labeled_at"
    time: Text | None = None
    """The field with the event's own time, which windows, half-lives and deadlines then go by."""
    weight: Text = "~weight"
    """The field that says how many times a label counts, from 0 to 1,000,000."""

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
