"""The prior: P(c), before anything is known of the event."""

import numpy as np

from streamnb.model.classes import Classes, class_key
from streamnb.model.spec import ModelSection
from streamnb.model.tables.arrays import Floats, log


def log_prior(classes: Classes, section: ModelSection, weights: Floats | None = None) -> Floats:
    """log P(c) for each listed class, up to a constant. By default P(c) ∝ n_c + α.

    `weights` may give the n_c of several models, in rows.
    """
    prior, weights = section.prior, classes.weights[classes.order] if weights is None else weights
    if isinstance(prior, dict):
        given = {class_key(name): share for name, share in prior.items()}
        return log(np.array([given[class_key(name)] for name in classes.listed])) + 0 * weights
    if prior == "smoothed" and section.alpha:
        return np.log(weights + section.alpha)
    return np.where(prior != "uniform" and weights.any(axis=-1, keepdims=True), log(weights), 0)
