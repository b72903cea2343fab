"""True or false: a categorical feature with just those two values."""

from typing import Any

from streamnb.model.frequencies import FrequenciesSpec, OneKey
from streamnb.model.values import flag

_KEYS = {True: b"true", False: b"false", None: b""}


class Spec(FrequenciesSpec):
    def key(self, value: Any) -> bytes:
        return _KEYS[flag(value)]

    def declared(self) -> int:
        return 2


class Feature(OneKey[Spec]):
    pass
