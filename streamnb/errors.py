"""The error tree. Drivers' errors are translated into it at the edge."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

Part = Literal["store", "kafka", "registry"]
"""What a worker may have to wait for."""


class StreamnbError(Exception):
    """A failure whose message says what was wrong, where, and what to do."""


class ConfigError(StreamnbError, ValueError):
    """The config or the command line is wrong, or does not fit the stored model."""


class UndeclaredClassError(ConfigError):
    """The stored model has a class that the config lacks, as it has until a rename is made."""


class InputError(StreamnbError, ValueError):
    """An event or a file cannot be used as it is."""


class UnavailableError(StreamnbError):
    """Kafka, the store or the registry cannot serve just now. The same call may work later."""

    part: Part = "store"


class KafkaUnavailableError(UnavailableError):
    """It is Kafka that cannot serve."""

    part = "kafka"


class RegistryUnavailableError(UnavailableError):
    """It is the schema registry that cannot serve."""

    part = "registry"


class ConflictError(StreamnbError):
    """The store refused a write, whole, because it is not as the writer last saw it."""


class UnsafeError(StreamnbError):
    """Going on could lose or double labels, so an operator must decide."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quote(value: object, width: int = 60) -> str:
    """Show a user's value in a message: short, on one line, with control characters escaped."""
    text = repr(value[: width + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= width else text[: width - 1] + "…"


def printable(text: str) -> str:
    r"""Escape whatever a terminal or a log reader would act on.

    >>> printable("red\x1b[31m\n")
    'red\\x1b[31m\\n'
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate most like `name`, if there are any."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0)
    return by_folded[matches[0]] if matches else None


def unknown(name: str, what: str, candidates: Iterable[str]) -> str:
    """The message for a name that is none of the candidates."""
    return f"{quote(name)} is not {what}; the nearest is {quote(nearest(name, candidates))}"
