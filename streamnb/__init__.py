"""Streaming naive Bayes: exact, undoable and explainable.

The library is what this module exports, the errors' base `StreamnbError`, and `StreamNBClassifier`
in `streamnb.sklearn` and in `streamnb.river`. All else is private and may change.
"""

from typing import TYPE_CHECKING, Any

from streamnb.errors import ConfigError, InputError
from streamnb.errors import StreamnbError as StreamnbError

if TYPE_CHECKING:
    from streamnb.classifier import Classifier

__all__ = ["Classifier", "ConfigError", "InputError"]


def __getattr__(name: str) -> Any:
    """Import the model at first use, so that the command line starts without NumPy."""
    if name != "Classifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from streamnb.classifier import Classifier

    return Classifier


def __dir__() -> list[str]:
    return [*__all__, "StreamnbError"]
