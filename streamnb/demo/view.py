"""The demo's monitor. Every number that it shows comes from the worker's reports."""

from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from streamnb.demo.stream import DELAYS, ERA
from streamnb.monitoring.protocol import Outcome, Report
from streamnb.monitoring.sums import Quality, Sums, measure
from streamnb.monitoring.tally import Tally

ROW = ERA // 7
"""Payments to a row."""

_INTRODUCTION = (
    "[bold]streamnb demo[/]: the real worker, on a [bold]generated[/] stream of payments.\n"
    "It approves, blocks or sends each to review. A missed fraud costs 10, a wrong\n"
    f"block 3, a review 0.5. Labels follow by id, {DELAYS.start} to {DELAYS.stop} payments late.\n"
)
_STARTING = "Starting. The first run compiles the model's kernels, for about 10 s."
_HEADINGS = (
    f"{'':18}{'accuracy':20}{'cost per payment':^25}{'sent to':>8}{'unseen':>8}\n"
    f"payments  labels  {'(bar: 50-100%)':20}{'least risk':>10}{'most probable':>15}"
    f"{'review':>8}{'words':>8}"
)
_DRIFT = "Drift: fraud changes its ways. Old labels fade, and new ones take over."
_BAR = 15


class Row(NamedTuple):
    """Payments and labels so far; the rest covers this row alone."""

    payments: int
    labels: int
    quality: Quality
    reviewed: float
    unseen: float


class View(Tally):
    """Finished rows are printed. On a terminal, the row in hand moves below them."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self.sums = Sums()
        self._console, self._recent = console, Sums()
        self._drifts = 0
        self._live = Live(Spinner("line", _STARTING), console=console, transient=True)
        console.print(_INTRODUCTION)
        if console.is_interactive:
            self._live.start(refresh=True)
        else:
            console.print(_STARTING)

    def batch(self, report: Report) -> None:
        if report.outcomes and not self.outcomes:
            self._console.print(_HEADINGS, style="bold")
        super().batch(report)
        sums = measure(report)
        self.sums.add(sums)
        self._recent.add(sums)
        row = self._row()
        if (row.payments - 1) // ERA > self._drifts:
            self._drifts += 1
            self._console.print(f"{'':8}{_DRIFT}", style="yellow")
        if row.payments >= ROW * (len(self.rows) + 1):
            self.rows.append(row)
            self._recent = Sums()
            self._live.update(self._tally())
            self._console.print(self._line(row))
        else:
            self._live.update(Group(self._line(row), self._tally()))

    def conclude(self) -> None:
        self._live.stop()
        if self._recent.total("decisions"):
            self.rows.append(self._row())
            self._console.print(self._line(self.rows[-1]))
        self._console.print(self._tally())
        quality = self.sums.quality()
        if quality.labels:
            self._console.print(
                f"Deciding by least risk cost [bold green]{quality.mean_loss:.2f}[/] a payment; "
                f"by the most probable class, [bold]{quality.most_probable_loss:.2f}[/]."
            )
        self._console.print("Now try your own data: [bold]streamnb init FILE --label FIELD[/]")

    def close(self) -> None:
        self._live.stop()

    def _row(self) -> Row:
        recent = self._recent
        words, unseen = (
            recent.counts(f"feature_{n}").get("memo", 0) for n in ("lookups", "unseen")
        )
        return Row(
            self.outcomes["scored"] + self.outcomes["rejected"],
            self.outcomes["learned"],
            recent.quality(),
            recent.counts("decisions").get("review", 0) / max(recent.total("decisions"), 1),
            unseen / max(words, 1),
        )

    def _line(self, row: Row) -> Text:
        quality, so_far = row.quality, f"{row.payments:8,}{row.labels:8,}"
        if quality.accuracy is None:
            return Text(f"{so_far}  waiting for labels", style="dim")
        bar = ("━" if self._console.encoding.startswith("utf") else "#") * round(
            _BAR * (2 * quality.accuracy - 1)
        )
        return Text.assemble(
            f"{so_far}  {quality.accuracy:4.0%} ",
            (f"{bar:{_BAR}}", "cyan"),
            (f"{quality.mean_loss:10.2f}", "bold green"),
            f"{quality.most_probable_loss:15.2f}{row.reviewed:8.0%}{row.unseen:8.0%}",
        )

    def _tally(self) -> Text:
        shown: tuple[Outcome, ...] = ("scored", "learned", "corrected", "retracted", "rejected")
        return Text("\n" + ", ".join(f"{self.outcomes[name]:,} {name}" for name in shown) + ".")
