"""Digests, which stand for people where their names must not be kept."""

from base64 import urlsafe_b64encode
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from streamnb.errors import InputError
from streamnb.fields.paths import Event, lookup
from streamnb.fields.values import as_text


def digest(text: str) -> str:
    return text and urlsafe_b64encode(blake2b(text.encode(), digest_size=9).digest()).decode()


def field_digest(event: Event, field: str | None) -> str | None:
    """That of a field's value, or None if the event has no such field."""
    value = lookup(event, field, ...) if field else ...
    return None if value is ... else digest(text_or_empty(value))


def text_or_empty(value: Any) -> str:
    with suppress(InputError):
        return as_text(value)
    return ""
