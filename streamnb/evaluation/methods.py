"""The three ways to keep a model from the labels that it is judged on."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial, reduce

import numpy as np
from msgspec.structs import replace

from streamnb.errors import InputError
from streamnb.evaluation import flaws
from streamnb.evaluation.dataset import Dataset, Examples
from streamnb.evaluation.result import Evaluation
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.model import learning
from streamnb.model.decisions import predict, rivals
from streamnb.model.inputs import Inputs
from streamnb.model.loading import Load, learn_all
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Bools
from streamnb.model.verdicts import Verdicts, judge
from streamnb.transports.files import Progress

Judge = Callable[[Model, Examples, Predictions], None]


def prequential(data: Dataset, batch: int | None = None, delay: int = 0) -> Evaluation:
    """Test, then train: predict each event before its label is learned, `delay` events later."""
    while True:
        board = Scoreboard(data.decoder.loss, delay, apart=True)
        predict_then_learn(Model(data.config), data, _onto(board, data, learns=True), batch, delay)
        if not data.shuffle():
            break
    sizes = {None: "in growing batches", 1: "one event at a time"}
    method = f"test-then-train, {sizes.get(batch) or f'in batches of {batch:,}'}"
    if delay:
        method += f", with labels {delay:,} late"
    return flaws.checked(method, board, board, [data], flaws.has_copies(data, board))


def hold_out(train: Dataset, test: Dataset) -> Evaluation:
    """Learn one file, and predict the other."""
    while True:
        model, load = Model(train.config), Load()
        training = Scoreboard(model.loss, apart=True)
        predict_then_learn(model, train, _onto(training), load=load)
        if not train.shuffle():
            break
    load.finish(model)
    test.decoder, test.repeats = train.decoder, train.repeats.continued()
    _test(model, test, _onto(board := Scoreboard(model.loss, apart=True), test))
    method, has_copies = f"after learning {train.name}", flaws.has_copies(test, board)
    return flaws.checked(method, board, training, [train, test], has_copies)


def cross_validate(data: Dataset, folds: int, progress: Progress | None = None) -> Evaluation:
    """Predict each fold with a model of all the others. This holds the events in memory."""
    chunks = list(data)
    chunks = list(data) if data.shuffle() else chunks
    training = Scoreboard(data.decoder.loss, apart=True)
    predict_then_learn(Model(data.config), chunks, _onto(training))
    # A copy in another fold would give a row's label away, so then the fold goes by the features.
    has_copies = flaws.has_copies(data, training)
    places = [
        (chunk, (chunk.contents if has_copies else chunk.records) % folds) for chunk in chunks
    ]
    filled = sorted({fold for _, own in places for fold in own.tolist()})
    if len(filled) < 2 or folds > data.labels.counts.total():
        events = data.labels.counts.total()
        raise InputError(f"{data.name}: {events:,} labelled events cannot fill {folds:,} folds")
    board = Scoreboard(data.decoder.loss, delay=None, apart=has_copies)
    for done, fold in enumerate(filled):
        if progress:
            progress(f"Cross-validating {data.name}", done, len(filled))
        inside = [_where(chunk, own == fold) for chunk, own in places]
        outside = [_where(chunk, own != fold) for chunk, own in places]
        model, inputs = Model(data.config), reduce(Inputs.followed_by, (x.inputs for x in outside))
        labels = [label for one in outside for label in one.labels]
        learn_all(model, inputs, labels, [time for one in outside for time in one.times])
        _test(model, inside, _onto(board, data))
    board.baselines = training.baselines
    if board.firsts and training.firsts:
        board.firsts.baselines = training.firsts.baselines
    return flaws.checked(f"{folds:,}-fold cross-validation", board, training, [data], has_copies)


def _where(examples: Examples, kept: Bools) -> Examples:
    return examples.take(np.flatnonzero(kept).tolist())


def _judged(model: Model, examples: Examples, made: Predictions, *, is_learning: bool) -> Verdicts:
    """The worker's verdicts, less two charges that come only of starting from nothing."""
    verdicts = judge(model, made, examples.labels, examples.inputs)
    if not model.spec.loss:  # With no costs to price a fallback, the prediction is what counts.
        verdicts.realised_loss = verdicts.most_probable_loss
        verdicts.expected_loss = 1 - verdicts.confidence
    if is_learning and (unmet := set(verdicts.truths).difference(made.classes)):
        # Laplace's chance of what has never happened. At the floor of 1e-15, the first event of
        # a rare class would outweigh hundreds of others.
        is_unmet = [truth in unmet for truth in verdicts.truths]
        verdicts.log_loss[is_unmet] = np.log(model.classes.weights.sum() + 2)
    return verdicts


def _onto(board: Scoreboard, scored: Dataset | None = None, *, learns: bool = False) -> Judge:
    """Without `scored`, the board is only for the learning curve."""

    def note(model: Model, examples: Examples, made: Predictions) -> None:
        inputs = examples.inputs
        places = examples.records if scored and scored.keeps_losses else None
        judged = partial(_judged, model, examples, is_learning=learns)
        simpler = rivals(model, inputs) if scored else {}
        verdicts, theirs = judged(made), {name: judged(one) for name, one in simpler.items()}
        for own in filter(None, (board, board.firsts)):
            weights = verdicts.weights * (examples.firsts if own is board.firsts else 1)
            own.add(replace(verdicts, weights=weights), inputs, made if scored else None, places)
            for name, rival in theirs.items():
                own.rivals[name].add(replace(rival, weights=weights), inputs)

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
