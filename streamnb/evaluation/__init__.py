"""Judging a config on a file of labelled events, in memory, with the worker's own model."""

from streamnb.evaluation.dataset import Dataset
from streamnb.evaluation.methods import cross_validate, hold_out, prequential
from streamnb.evaluation.result import Evaluation

__all__ = ["Dataset", "Evaluation", "cross_validate", "hold_out", "prequential"]
