"""streamnb as a classifier of River, which must be installed."""

import warnings
from collections.abc import Mapping
from typing import Any

from river import base

from streamnb.classifier import Classifier
from streamnb.errors import quote
from streamnb.inference.adapters import OwnLabels, default_features

__all__ = ["StreamNBClassifier"]


class StreamNBClassifier(base.Classifier):
    """Takes the arguments of `streamnb.Classifier`, which it holds as `model` from the first label.

    Without `features`, each field of the first event is one, by the type of its first value.

    >>> model = StreamNBClassifier()
    >>> model.learn_one({"text": "lunch at noon"}, False)
    >>> model.learn_one({"text": "win a prize"}, True)
    >>> model.predict_one({"text": "a prize"})
    True
    """

    _multiclass = True

    def __init__(
        self,
        features: Mapping[str, Any] | None = None,
        *,
        alpha: float = 1.0,
        prior: str | Mapping[Any, float] = "smoothed",
        calibrate: bool = False,
        half_life: float | str | None = None,
        weigh: bool | None = None,
        recent: int | None = None,
        tenants: Mapping[str, Any] | None = None,
    ) -> None:
        self.features, self.alpha, self.prior, self.calibrate = features, alpha, prior, calibrate
        self.half_life, self.weigh, self.recent, self.tenants = half_life, weigh, recent, tenants
        self.model: Classifier | None = None
        self._labels, self._fields = OwnLabels(), dict[str, Any]()
        self._blank = set[str]()
        """The fields of the first event that have yet to have a value."""

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        event = self._event(x)
        if self.model is None:
            self._fields = dict(self.features or sorted(default_features([event]).items()))
            self._blank = set() if self.features else event.keys() - self._fields.keys()
            self.model = self._untrained()
        elif self._blank and (late := default_features([{n: event.get(n) for n in self._blank}])):
            self._fields, self._blank = self._fields | late, self._blank - late.keys()
            self.model = self._untrained()._take_counts(self.model)
        if not self.features and (unknown := event.keys() - self._fields.keys() - self._blank):
            warnings.warn(
                f"the field {quote(min(unknown))} is ignored, since the first event lacked it; "
                "pass `features`",
                stacklevel=2,
            )
        self._labels.add(y)
        self.model.learn_one(event, y, None if w == 1 else w)

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        chances = self.model.predict_proba_one(self._event(x)) if self.model else {}
        return {self._labels[name]: chance for name, chance in chances.items()}

    def _untrained(self) -> Classifier:
        return Classifier(**self._get_params() | {"features": self._fields})

    def _event(self, x: Mapping[Any, Any]) -> dict[str, Any]:
        """River's events may lack any field, and have numbers as keys."""
        absent = {} if self.features else dict.fromkeys(self._fields)
        return absent | {str(name): value for name, value in x.items()}
