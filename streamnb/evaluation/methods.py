"""The three ways to keep a model from the labels that it is judged on."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from streamnb.errors import InputError
from streamnb.evaluation import notes
from streamnb.evaluation.dataset import Dataset, Examples
from streamnb.evaluation.result import Evaluation, conclude
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.model.naive_bayes import Model
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Bools
from streamnb.model.tables.counts import Counts
from streamnb.model.verdicts import judge
from streamnb.transports.files import Progress

Judge = Callable[[Model, Examples, Predictions], None]


def prequential(data: Dataset, batch: int | None = None, delay: int = 0) -> Evaluation:
    """Test, then train: predict each event before its label is learned, `delay` events later."""
    board = Scoreboard(data.decoder.loss, delay)
    predict_then_learn(Model(data.config), data, _onto(board, data), batch, delay)
    sizes = {None: "in growing batches", 1: "one event at a time"}
    method = f"test-then-train, {sizes.get(batch) or f'in batches of {batch:,}'}"
    if delay:
        method += f", with labels {delay:,} late"
    return _noted(conclude(method, board, board, [data]))


def hold_out(train: Dataset, test: Dataset) -> Evaluation:
    """Learn one file, and predict the other."""
    model, test.decoder = Model(train.config), train.decoder
    learning, board = Scoreboard(model.loss), Scoreboard(model.loss)
    predict_then_learn(model, train, _onto(learning))
    _test(model, test, _onto(board, test))
    return _noted(conclude(f"after learning {train.name}", board, learning, [train, test]))


def cross_validate(data: Dataset, folds: int, progress: Progress | None = None) -> Evaluation:
    """Predict each fold with a model of all the others. This holds the events in memory."""
    chunks = list(data)
    filled = sorted({fold for chunk in chunks for fold in (chunk.records % folds).tolist()})
    if len(filled) < 2 or folds > data.labels.counts.total():
        events = data.labels.counts.total()
        raise InputError(f"{data.name}: {events:,} labelled events cannot fill {folds:,} folds")
    learning, board = Scoreboard(data.decoder.loss), Scoreboard(data.decoder.loss, delay=None)
    whole = Model(data.config)
    predict_then_learn(whole, chunks, _onto(learning))
    for done, fold in enumerate(filled):
        if progress:
            progress(f"Cross-validating {data.name}", done, len(filled))
        inside = [_where(chunk, chunk.records % folds == fold) for chunk in chunks]
        outside = (_where(chunk, chunk.records % folds != fold) for chunk in chunks)
        with _without(whole, inside, outside) as model:
            _test(model, inside, _onto(board, data))
    for chunk in chunks:
        board.baselines.add(chunk.labels, chunk.inputs.amounts)
    return _noted(conclude(f"{folds:,}-fold cross-validation", board, learning, [data]))


@contextmanager
def _without(whole: Model, fold: list[Examples], others: Iterable[Examples]) -> Iterator[Model]:
    """A model of the other folds. Where order cannot matter, subtracting this one gives it."""
    pruned = any(isinstance(table, Counts) and table.pruned.any() for table in whole.tables)
    if whole.meta_learner or whole.classes.rate or pruned:
        model = Model(whole.spec)
        predict_then_learn(model, others, lambda *_: None)
        yield model
        return
    for inputs, labels, *_ in fold:
        whole.unlearn(inputs, labels, [whole.classes.clock] * len(labels))
    yield whole
    for inputs, labels, *_ in fold:
        whole.learn(inputs, labels)


def _noted(evaluation: Evaluation) -> Evaluation:
    evaluation.scores.notes.extend(notes.about(evaluation))
    return evaluation


def _where(examples: Examples, kept: Bools) -> Examples:
    return examples.take(np.flatnonzero(kept).tolist())


def _onto(board: Scoreboard, scored: Dataset | None = None) -> Judge:
    def note(model: Model, examples: Examples, made: Predictions) -> None:
        labels, amounts = examples.labels, examples.inputs.amounts
        board.add(verdicts := judge(model, made, labels, amounts), amounts)
        if scored and scored.keeps_losses:
            board.losses.append((examples.records, verdicts.realised_loss))
        if examples.inputs.tenants is not None:
            board.add_tenants(examples.inputs.tenants.tolist(), verdicts)
        for name, rival in model.rivals().items():
            verdicts = judge(model, rival.predict(examples.inputs), labels, amounts)
            board.rivals[name].add(verdicts, amounts)

    return note


def _test(model: Model, chunks: Iterable[Examples], note: Judge) -> None:
    for examples in chunks:
        if examples.labels:
            note(model, examples, model.predict(examples.inputs))


def predict_then_learn(
    model: Model, chunks: Iterable[Examples], note: Judge, batch: int | None = None, delay: int = 0
) -> None:
    """Predict a batch, then learn all but the latest `delay` labels. A batch may span chunks."""
    waiting = _Waiting(model)
    left = batch or delay + 1
    for chunk in chunks:
        start = 0
        while start < len(chunk.labels):
            examples = chunk.cut(start, start + left)
            note(model, examples, made := model.predict(examples.inputs))
            waiting.add(examples, made)
            start += len(examples.labels)
            left -= len(examples.labels)
            if not left:
                waiting.learn(keep=delay)
                left = batch or model.step()
    waiting.learn(keep=0)


class _Waiting:
    """Events that are predicted, and whose labels the model has yet to see."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._parts: deque[tuple[Examples, Predictions]] = deque()
        self._count = 0

    def add(self, examples: Examples, predictions: Predictions) -> None:
        self._parts.append((examples, predictions))
        self._count += len(examples.labels)

    def learn(self, keep: int) -> None:
        while (due := self._count - keep) > 0:
            examples, made = self._parts.popleft()
            if due < len(examples.labels):
                later = made.take(list(range(due, len(made))))
                self._parts.appendleft((examples.cut(due), later))
                examples, made = examples.cut(0, due), made.take(list(range(due)))
            if self._model.meta_learner:
                self._model.meta_learner.observe(made, examples.labels)
            self._model.learn(examples.inputs, examples.labels, examples.times)
            self._count -= len(examples.labels)
