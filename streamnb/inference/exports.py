"""Where labelling tools keep the label in their exports."""

from collections.abc import Container

from streamnb.errors import InputError
from streamnb.fields.paths import Event, lookup

LABEL_STUDIO = "annotations.0.result.0.value.choices.0"
_USUAL = ("label", "labels", "cats")
"""doccano uses each of these, by its version and the kind of project."""
_OWN_COLUMNS = ("annotation_id", "annotator", "lead_time", "agreement", "created_at", "updated_at")
"""What Label Studio adds to its CSV and JSON-MIN exports."""


def find_label(first: Event, given: str | None) -> str:
    """The label's field. In Label Studio's export, any step of the path may stand for it."""
    is_task = isinstance(first.get("annotations"), list) and isinstance(first.get("data"), dict)
    if is_task and (given is None or given in ("label", *LABEL_STUDIO.split("."))):
        # Without the last step, an annotation with several choices is refused and not cut short.
        return LABEL_STUDIO.removesuffix(".0")
    if label := given or next((f for f in _USUAL if lookup(first, f, ...) is not ...), None):
        return label
    raise InputError("no field is called `label`; name the one that holds the class with --label")


def is_bookkeeping(field: str, label: str, names: Container[str]) -> bool:
    """Whether a field is Label Studio's own, and so describes the labelling and not the event."""
    if "annotation_id" in names and "lead_time" in names:
        return field in _OWN_COLUMNS
    is_label_studio = label.startswith("annotations.0.result.")
    return is_label_studio and field.partition(".")[0] not in ("data", "id")
