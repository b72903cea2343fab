"""The checks of an evaluation's files, and what each has done to its figures."""

from collections.abc import Iterator

from streamnb.checks.check import Check
from streamnb.checks.duplicates import distinct
from streamnb.checks.leaks import find_leak
from streamnb.evaluation import notes
from streamnb.evaluation.dataset import Dataset
from streamnb.evaluation.result import Evaluation
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.evaluation.scores import RepeatScores

_FLATTERY = 0.02
"""Of accuracy. Copies that add so much are set apart, however few they are."""


def checked(
    method: str, board: Scoreboard, training: Scoreboard, files: list[Dataset], has_copies: bool
) -> Evaluation:
    """Conclude, by the first occurrences if there are copies, and add the checks and notes."""
    board.settle()
    training.settle()
    scored, learned = (one.without_copies if has_copies else one for one in (board, training))
    evaluation = Evaluation(method, scored, learned, files)
    scores = evaluation.scores
    scores.checks, scores.repeats = [*leaks(files[0]), *_order(files[0])], _repeats(board)
    if has_copies:
        in_folds = len(files) == 1 and board is not training
        scores.checks.append(_duplicates(files[-1], board, in_folds=in_folds))
        evaluation.is_of_copies = scored is board
    scores.notes += notes.about(evaluation)
    return evaluation


def leaks(data: Dataset) -> Iterator[Check]:
    events, labels = distinct(data.fields, *data.sample())
    return (leak.check() for one in data.fields if (leak := find_leak(one, events, labels)))


def _order(data: Dataset) -> Iterator[Check]:
    if not (data.grouping and data.needs_shuffling):
        return
    how = "put in time order" if data.config.has_event_time else "shuffled"
    done = f"They were {how} for these figures."
    if not data.is_shuffled:
        done = "There were too many to shuffle from a pipe, so give the file by its name."
    if data.config.model.half_life or data.config.model.recent:
        done += " That order misleads a model that forgets: shuffle the file for `run` too."
    yield data.grouping.check(done)


def has_copies(data: Dataset, board: Scoreboard) -> bool:
    """Whether the rows that repeat are copies, and enough of them to matter."""
    board.settle()
    matters = (
        data.repeats.are_many or board.accuracy - (board.firsts or board).accuracy >= _FLATTERY
    )
    return matters and data.repeats.are_copies(data.sample()[0])


def _duplicates(data: Dataset, board: Scoreboard, *, in_folds: bool) -> Check:
    done = "Too few are new to go by, so these figures show only what the model remembers."
    if board.without_copies is not board:
        done = "The figures are those of the first occurrences"
        every = f"; with the repeats, the accuracy would be {board.accuracy:.1%}."
        done += ", each in one fold with its repeats." if in_folds else every
    return data.repeats.check(done)


def _repeats(board: Scoreboard) -> RepeatScores | None:
    """What is left of a board without its first occurrences."""
    events, hits = (
        board.sums.total(name) - (board.firsts or board).sums.total(name)
        for name in ("calibration_labels", "calibration_hits")
    )
    return RepeatScores(round(events), hits / events) if round(events) else None
