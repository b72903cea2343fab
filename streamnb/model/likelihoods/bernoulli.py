"""True or false: a categorical feature with just those two values."""

from typing import Any

from streamnb.fields.values import flag
from streamnb.model.terms.frequencies import FrequenciesSpec, OneKey

_KEYS = {True: b"true", False: b"false", None: b""}


class Spec(FrequenciesSpec):
    """The options of a feature that is true or false."""

    def key(self, value: Any) -> bytes:
        return _KEYS[flag(value)]

    def declared(self) -> int:
        return 2


class Likelihood(OneKey[Spec]):
    """Counts how often each class came with true, and with false."""
