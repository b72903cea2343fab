"""Where the marks of the report's charts go. The template draws them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamnb.evaluation.scores import Stretch
from streamnb.model.tables.arrays import Floats

LEFT, TOP, HEIGHT = 68, 12, 220
"""The plotting area, in the units of the SVG."""
_UNITS = ("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1)


class Axis(NamedTuple):
    """One axis of a chart, and where a value falls on it."""

    ticks: list[float]
    start: float
    """Where the first tick is drawn, and then the last."""
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Plot(NamedTuple):
    """The frame of a chart."""

    x: Axis
    y: Axis

    @classmethod
    def of(cls, xs: list[float], ys: list[float], width: int) -> "Plot":
        return cls(Axis(xs, LEFT, LEFT + width), Axis(ys, TOP + HEIGHT, TOP))

    def line(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)


class LearningCurve(NamedTuple):
    """The chart of quality against the number of labels."""

    plot: Plot
    recent: str
    so_far: str


def ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """Round numbers that span a range.

    >>> ticks(0, 5574)
    [0.0, 1000.0, 2000.0, 3000.0, 4000.0, 5000.0, 6000.0]
    """
    rough = max((high - low) / 6, least_step) or (abs(high) / 6 or 1.0)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough * (1 - 1e-9))
    last = math.ceil(high / step - 1e-9)
    first = min(math.floor(low / step + 1e-9), last - 1) if last or low else 0
    return [place * step for place in range(first, max(last, first + 1) + 1)]


def learning_curve(
    events: Floats, counts: Floats, sums: Floats, width: int, *, from_zero: bool
) -> LearningCurve | None:
    """The mean of something in each stretch of the stream, and over the stream so far."""
    known = counts > 0
    if not known.any():
        return None
    ends = np.cumsum(events)[known].tolist()
    recent = (sums[known] / counts[known]).tolist()
    so_far = (np.cumsum(sums[known]) / np.cumsum(counts[known])).tolist()
    ys = (
        ticks(min(0, *recent), max(0, *recent))
        if from_zero
        else ticks(min(recent), max(recent), 0.01)
    )
    plot = Plot.of(ticks(0, ends[-1], 1), ys, width)
    lines = (plot.line(zip(ends, means, strict=True)) for means in (recent, so_far))
    return LearningCurve(plot, *lines)


class LossOverTime(NamedTuple):
    """The chart of a backtest's loss in each stretch of time, beside that of the best constant."""

    plot: Plot
    unit: str
    model: str
    constant: str


def loss_over_time(stretches: list[Stretch], width: int, *, summed: bool) -> LossOverTime:
    span = stretches[-1].end - stretches[0].start
    unit, seconds = next((one for one in _UNITS if span >= 3 * one[1]), _UNITS[-1])
    xs = [(one.end - stretches[0].start) / seconds for one in stretches]
    losses = np.array([(one.loss, one.constant_loss) for one in stretches])
    if summed:
        xs, losses = [0.0, *xs], np.vstack([(0, 0), losses.cumsum(axis=0)])
    elif len(xs) > 2 and xs[-1] - xs[-2] < 0.9 * xs[0]:  # A short last one would plot as a fall.
        xs, losses = xs[:-1], losses[:-1]
    plot = Plot.of(ticks(0, xs[-1]), ticks(losses.min(initial=0), losses.max(initial=0)), width)
    return LossOverTime(
        plot, unit, *(plot.line(zip(xs, ys, strict=True)) for ys in losses.T.tolist())
    )
