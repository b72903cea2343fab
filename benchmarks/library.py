"""The library on one core, beside scikit-learn, Vowpal Wabbit and River."""

import math
from collections import Counter
from functools import partial
from random import Random

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from benchmarks import peers
from benchmarks.measure import batches, load, medians, table, target, timed
from benchmarks.peers import Task, labels_of
from streamnb.model.tokens.tokenizer import prepare, tokenize

ROUNDS = 5
_RIVER_SCORES = 300
"""River scores only so many events one at a time, since with 77 classes each takes milliseconds."""


def main():
    for name in ("movie-sentences", "movie-reviews", "takeaway-zh", "banking77", "adult"):
        train, test = split_of(name)
        task = task_of(train + test, chinese=name.endswith("-zh"))
        contenders = _contenders(name, task, train + test)
        for contender in contenders.values():  # Let each compile and import.
            model = contender(task)
            model.learn(train[:500])
            model.score(test[:10])
        trials = {
            who: partial(trial_of, made, task, train, test) for who, made in contenders.items()
        }
        figures = medians(trials, ROUNDS)
        _check(task, train, test, figures)
        table(
            f"{name}: microseconds an event",
            ["", "Learn", "Score", "Accuracy, %"],
            [[who, *own.values()] for who, own in figures.items()],
        )
        _judge(name, figures)
        if name == "adult":
            _test_then_train(task, train[:10_000])


def split_of(name):
    if name in ("banking77", "adult"):
        return load(f"{name}-train"), load(f"{name}-test")
    events = load(name)
    Random(0).shuffle(events)  # Runs of one class would ruin Vowpal Wabbit's accuracy.
    cut = len(events) * 3 // 5
    return events[:cut], events[cut:]


def _tokens(text):
    return tokenize([prepare(text)]).to_bytes()


def task_of(events, *, chinese):
    classes = sorted(set(labels_of(events)))
    if "text" in events[0]:
        vocabulary = {token for event in events for token in _tokens(event["text"])}
        return Task(classes, math.ceil(math.log2(len(vocabulary))), chinese)
    fields = [field for field in events[0] if field not in ("id", "label")]
    numbers = tuple(field for field in fields if isinstance(events[0][field], int))
    values = {
        f: sorted({event[f] for event in events}, key=str) for f in fields if f not in numbers
    }
    return Task(classes, 10, numbers=numbers, categories=values)


def _contenders(name, task, events):
    contenders = {"streamnb": peers.Streamnb, "Vowpal Wabbit": peers.VowpalWabbit}
    if task.categories:
        contenders |= {"scikit-learn": peers.ScikitTable, "River": peers.RiverTable}
    else:
        contenders |= {"scikit-learn": peers.ScikitText, "River": peers.RiverText}
        contenders["River, batches"] = peers.RiverTextBatches
    if name == "movie-sentences":
        for event, line in zip(events, map(peers.VowpalWabbit(task).line, events)):
            event["line"] = line
        contenders["Vowpal Wabbit"] = peers.VowpalWabbitReadyLines
    if name in ("movie-sentences", "adult"):
        contenders["streamnb, one at a time"] = peers.StreamnbOneByOne
    return contenders


def trial_of(contender, task, train, test):
    if contender is peers.RiverText and len(task.classes) > 2:
        test = test[:_RIVER_SCORES]
    model, lessons, questions = contender(task), batches(train), batches(test)
    _, learning = timed(lambda: list(map(model.learn, lessons)))
    answers, scoring = timed(lambda: list(map(model.score, questions)))
    predicted = [max(row, key=row.get) for batch in answers for row in batch]
    return {
        "learn": learning / len(train) * 1e6,
        "score": scoring / len(test) * 1e6,
        "accuracy": 100 * np.mean(np.array(predicted) == labels_of(test)),
    }


def _test_then_train(task, events):
    """Score each event and then learn it, so that nothing derived from the counts is reused."""

    def trial(contender):
        model = contender(task)
        model.learn(events[:100])
        return {"both": timed(lambda: [(model.score([e]), model.learn([e])) for e in events])[1]}

    trials = {made: partial(trial, made) for made in (peers.StreamnbOneByOne, peers.RiverTable)}
    ours, river = medians(trials, ROUNDS).values()
    target("score and learn in turn, times River", river["both"] / ours["both"], at_least=1)


def _check(task, train, test, figures):
    """Everyone has learned something, and streamnb's answers are scikit-learn's."""
    commonest = 100 * max(Counter(labels_of(test)).values()) / len(test)
    for who, own in figures.items():
        assert own["accuracy"] > commonest, f"{who} does no better than the commonest class"
    if task.categories:  # The two differ in how they treat a missing value.
        assert abs(figures["streamnb"]["accuracy"] - figures["scikit-learn"]["accuracy"]) < 0.5
        return
    vectorizer, counts = CountVectorizer(analyzer=_tokens), Counter(labels_of(train))
    prior = [(counts[name] + 1) / (len(train) + len(counts)) for name in task.classes]
    reference = MultinomialNB(class_prior=prior)
    reference.fit(vectorizer.fit_transform(e["text"] for e in train), labels_of(train))
    expected = reference.predict_proba(vectorizer.transform(e["text"] for e in test))
    model = peers.Streamnb(task)
    model.learn(train)
    answers = [list(row.values()) for row in model.score(test)]
    np.testing.assert_allclose(answers, expected, rtol=0, atol=1e-9)


def _judge(name, figures):
    def lead(work, *others, who="streamnb"):
        return min(figures[other][work] for other in others) / figures[who][work]

    alone = "streamnb, one at a time"
    for work in ("learn", "score") if name == "adult" else ():
        target(f"{work} one at a time, times River", lead(work, "River", who=alone), at_least=1)
    if name != "movie-sentences":
        others = [who for who in figures if not who.startswith("streamnb")]
        for work in ("learn", "score"):
            target(f"{work}, times the fastest peer", lead(work, *others), at_least=1)
        return
    compiled = ("scikit-learn", "Vowpal Wabbit")
    target("score, times the faster compiled peer", lead("score", *compiled), at_least=3)
    target("learn, times the faster compiled peer", lead("learn", *compiled), at_least=1.5)
    target("score, times River at its best", lead("score", "River", "River, batches"), at_least=30)
    target("score one at a time, times River", lead("score", "River", who=alone), at_least=3)
    target("learn one at a time, times River", lead("learn", "River", who=alone), at_least=1)
