"""streamnb as an estimator of scikit-learn, which must be installed."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from streamnb.classifier import Classifier
from streamnb.errors import InputError
from streamnb.fields.frames import events_of
from streamnb.inference.adapters import OwnLabels, default_features

__all__ = ["StreamNBClassifier"]


class StreamNBClassifier(ClassifierMixin, BaseEstimator):
    """Takes the arguments of `streamnb.Classifier`, which it holds as `model_` once it is fitted.

    X is a frame, an array (whose fields are `x0`, `x1`, …), dicts, or texts. Without `features`,
    each field is one, by the type of its values, from the first call in which it has any.

    >>> model = StreamNBClassifier().fit(["lunch at noon", "win a prize"], [0, 1])
    >>> model.predict(["a prize"])
    array([1])
    """

    def __init__(
        self,
        features: Mapping[str, Any] | None = None,
        loss: Mapping[Any, Any] | None = None,
        *,
        alpha: float = 1.0,
        prior: str | Mapping[Any, float] = "smoothed",
        calibrate: bool = False,
        half_life: float | str | None = None,
        weigh: bool | None = None,
        recent: int | None = None,
        tenants: Mapping[str, Any] | None = None,
    ) -> None:
        self.features, self.loss, self.alpha, self.prior = features, loss, alpha, prior
        self.calibrate, self.half_life, self.weigh = calibrate, half_life, weigh
        self.recent, self.tenants = recent, tenants

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(X, y, None, sample_weight, is_first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """The first call settles the classes: those given, or else those of its labels."""
        return self._learn(X, y, classes, sample_weight, is_first=not hasattr(self, "model_"))

    def _learn(self, X: Any, y: Any, classes: Any, weights: Any, *, is_first: bool) -> Self:
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None")
        events, y = self._events(X, reset=is_first), column_or_1d(y, warn=True)
        check_classification_targets(y)
        if is_first:
            self.classes_ = np.unique(y if classes is None else classes)
            if len(self.classes_) < 2:
                raise InputError("there is only one class, and a model needs two")
            self._labels = OwnLabels()
            for label in self.classes_.tolist():
                self._labels.add(label)
            # A model needs a feature, even if no column has a value yet.
            blank = dict.fromkeys(events[0] if events else (), "gaussian")
            self._features = dict(self.features or default_features(events) or blank)
            self.model_ = self._untrained(self._features)
        elif not self.features and (late := default_features(events, known=self._features)):
            self.model_ = self._untrained(self._features | late)._take_counts(self.model_)
            self._features |= late
        if weights is not None:
            weights = _check_sample_weight(weights, y, ensure_non_negative=True)
        self.model_.learn_many(events, y, weights)
        return self

    def _untrained(self, features: dict[str, Any]) -> Classifier:
        settings = self.get_params() | {"features": features}
        return Classifier(**settings, classes=self.classes_.tolist())

    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self)
        # Declared classes keep their order, which is that of `classes_`.
        rows = self.model_.predict_proba_many(self._events(X))
        return np.array([[*row.values()] for row in rows])

    def predict(self, X: Any) -> Any:
        """The most probable classes."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def decide(self, X: Any) -> Any:
        """The actions of least risk under `loss`."""
        if not self.loss:
            return self.predict(X)
        check_is_fitted(self)
        return np.array([one["decision"] for one in self.model_.decide_many(self._events(X))])

    def _events(self, X: Any, *, reset: bool = False) -> Any:
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            return events_of(validate_data(self, X, reset=reset, skip_check_array=True), ())
        is_column = isinstance(X, list | tuple) or getattr(X, "ndim", 1) == 1
        items = list(X) if is_column and hasattr(X, "__iter__") else []
        if any(isinstance(item, Mapping) for item in items):
            return items
        if any(isinstance(item, str) for item in items):
            field = next(iter(self.features or ["text"]))
            return [{field: item} for item in items]
        rows = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        names = [f"x{place}" for place in range(rows.shape[1])]
        return [dict(zip(names, row, strict=True)) for row in rows.tolist()]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.dict = True
        return tags
