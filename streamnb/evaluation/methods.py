"""The three ways to keep a model from the labels that it is judged on."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from streamnb.errors import InputError
from streamnb.evaluation import notes
from streamnb.evaluation.dataset import Dataset, Examples
from streamnb.evaluation.result import Evaluation, conclude
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.model import learning
from streamnb.model.decisions import predict, rivals
from streamnb.model.inputs import Inputs
from streamnb.model.loading import Load, learn_all
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Bools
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
    training, board, load = Scoreboard(model.loss), Scoreboard(model.loss), Load()
    predict_then_learn(model, train, _onto(training), load=load)
    load.finish(model)
    _test(model, test, _onto(board, test))
    return _noted(conclude(f"after learning {train.name}", board, training, [train, test]))


def cross_validate(data: Dataset, folds: int, progress: Progress | None = None) -> Evaluation:
    """Predict each fold with a model of all the others. This holds the events in memory."""
    chunks = list(data)
    filled = sorted({fold for chunk in chunks for fold in (chunk.records % folds).tolist()})
    if len(filled) < 2 or folds > data.labels.counts.total():
        events = data.labels.counts.total()
        raise InputError(f"{data.name}: {events:,} labelled events cannot fill {folds:,} folds")
    training, board = Scoreboard(data.decoder.loss), Scoreboard(data.decoder.loss, delay=None)
    predict_then_learn(Model(data.config), chunks, _onto(training))
    for done, fold in enumerate(filled):
        if progress:
            progress(f"Cross-validating {data.name}", done, len(filled))
        inside = [_where(chunk, chunk.records % folds == fold) for chunk in chunks]
        outside = [_where(chunk, chunk.records % folds != fold) for chunk in chunks]
        model, inputs = Model(data.config), reduce(Inputs.followed_by, (x.inputs for x in outside))
        labels = [label for one in outside for label in one.labels]
        learn_all(model, inputs, labels, [time for one in outside for time in one.times])
        _test(model, inside, _onto(board, data))
    for chunk in chunks:
        board.baselines.add(chunk.labels, chunk.inputs.amounts, chunk.inputs.each_weight)
    return _noted(conclude(f"{folds:,}-fold cross-validation", board, training, [data]))


def _noted(evaluation: Evaluation) -> Evaluation:
    evaluation.scores.notes.extend([*notes.about(evaluation), *notes.of_open_loop(evaluation)])
    return evaluation


def _where(examples: Examples, kept: Bools) -> Examples:
    return examples.take(np.flatnonzero(kept).tolist())


def _onto(board: Scoreboard, scored: Dataset | None = None) -> Judge:
    def note(model: Model, examples: Examples, made: Predictions) -> None:
        labels, amounts = examples.labels, examples.inputs.amounts
        board.add(verdicts := judge(model, made, labels, examples.inputs), amounts)
        if scored and scored.keeps_losses:
            board.losses.append((examples.records, verdicts.realised_loss))
        if examples.inputs.tenants is not None:
            board.add_tenants(examples.inputs.tenants.tolist(), verdicts)
        for name, rival in rivals(model, examples.inputs).items():
            board.rivals[name].add(judge(model, rival, labels, examples.inputs), amounts)

    return note


def _test(model: Model, chunks: Iterable[Examples], note: Judge) -> None:
    for examples in chunks:
        if examples.labels:
            note(model, examples, predict(model, examples.inputs))


def predict_then_learn(
    model: Model,
    chunks: Iterable[Examples],
    note: Judge,
    batch: int | None = None,
    delay: int = 0,
    load: Load | None = None,
) -> None:
    """Predict a batch, then learn all but the latest `delay` labels.

    Without a `batch`, those are the steps in which a worker would learn the same file.
    """
    waiting: deque[tuple[Examples, Predictions]] = deque()
    left, held, is_prompt = batch or delay + 1, 0, not delay and (batch or 1) == 1

    def learn(due: int) -> None:
        while due > 0:
            examples, made = waiting.popleft()
            if due < len(made):
                waiting.appendleft((examples.cut(due), made.take(list(range(due, len(made))))))
                examples, made = examples.cut(0, due), made.take(list(range(due)))
            served = learning.Evaluation(list(range(len(made))), made)
            changes = learning.Changes(examples.inputs, examples.labels, examples.times)
            changes.served, changes.judged = [served], set(served.changes)
            learning.apply(model, changes, draws=load.draws if load else None)
            due -= len(made)

    for chunk in chunks:
        start = 0
        while start < len(chunk.labels):
            examples = chunk.cut(start, start + left)
            note(model, examples, made := predict(model, examples.inputs, keep=is_prompt))
            waiting.append((examples, made))
            start, left, held = start + len(made), left - len(made), held + len(made)
            if not left or (is_prompt and start == len(chunk.labels)):
                learn(held - delay)
                left, held = batch or learning.step_size(model), min(held, delay)
        if load:
            load.keep(model, chunk.inputs, chunk.events)
    learn(held)
