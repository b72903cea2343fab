"""The checks of an evaluation's files, and what each has done to its figures."""

from collections.abc import Iterator

from streamnb.checks.check import Check
from streamnb.checks.duplicates import distinct
from streamnb.checks.leaks import find_leak
from streamnb.evaluation.dataset import Dataset
from streamnb.evaluation.scoreboard import Scoreboard

_FEWEST_EVENTS = 30
_FLATTERY = 0.02
"""Of accuracy. Copies that add so much are set apart, however few they are."""


def leaks(data: Dataset) -> Iterator[Check]:
    events, labels = distinct(data.fields, *data.sample())
    return (leak.check() for one in data.fields if (leak := find_leak(one, events, labels)))


def order(data: Dataset) -> Iterator[Check]:
    if not (data.grouping and data.needs_shuffling):
        return
    section = data.config.model
    how = "put in time order" if data.config.has_event_time else "shuffled"
    done = f"They were {how} for these figures."
    if not data.is_shuffled:
        done = "There were too many to shuffle from a pipe, so give the file by its name."
    if section.half_life or section.recent:
        done += " That order misleads a model that forgets: shuffle the file for `run` too."
    yield data.grouping.check(done)


def has_copies(data: Dataset, board: Scoreboard) -> bool:
    """Whether the rows that repeat are copies, and enough of them to matter."""
    board.settle()
    every, firsts = (one.sums.quality().accuracy or 0 for one in (board, board.firsts or board))
    matters = data.repeats.are_many or every - firsts >= _FLATTERY
    return matters and data.repeats.are_copies(data.sample()[0])


def without_copies(board: Scoreboard) -> Scoreboard:
    """The first occurrences, if there are enough to go by."""
    board.settle()
    firsts = board.firsts
    return firsts if firsts and firsts.sums.quality().labels >= _FEWEST_EVENTS else board


def duplicates(data: Dataset, board: Scoreboard, *, in_folds: bool) -> Check:
    done = "Too few are new to go by, so these figures show only what the model remembers."
    if without_copies(board) is not board:
        done = "The figures are those of the first occurrences"
        every = f"; with the repeats, the accuracy would be {board.sums.quality().accuracy:.1%}."
        done += ", each in one fold with its repeats." if in_folds else every
    return data.repeats.check(done)
