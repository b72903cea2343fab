"""Each library behind `learn(events)` and `score(events)`: dicts in, and dicts out."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import vowpalwabbit
from river import feature_extraction, naive_bayes
from scipy.special import softmax
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB

from streamnb import Classifier

WORDS = re.compile(r"\w+")


@dataclass
class Task:
    """What a user would know beforehand, and may tell a library."""

    classes: list
    bits: int
    """Hash tables have 2 ** bits entries: the least power of two that holds the vocabulary."""
    chinese: bool = False
    numbers: tuple = ()
    categories: dict | None = None
    """For a table: each categorical field's values."""


def labels_of(events):
    return [event["label"] for event in events]


class Streamnb:
    def __init__(self, task, **options):
        table = dict.fromkeys(task.numbers, "gaussian")
        table |= dict.fromkeys(task.categories or (), "categorical")
        self.model = Classifier(table or {"text": "text"}, **{"weigh": False} | options)

    def learn(self, events):
        self.model.learn_many(events, labels_of(events))

    def score(self, events):
        return self.model.predict_proba_many(events)


class StreamnbOneByOne(Streamnb):
    def learn(self, events):
        for event in events:
            self.model.learn_one(event, event["label"])

    def score(self, events):
        return list(map(self.model.predict_proba_one, events))


class ScikitText:
    def __init__(self, task):
        cut = (
            {"analyzer": "char", "ngram_range": (1, 2)}
            if task.chinese
            else {"token_pattern": r"\w+"}
        )
        self.vectorizer = HashingVectorizer(
            n_features=2**task.bits, alternate_sign=False, norm=None, **cut
        )
        self.model, self.classes = MultinomialNB(), task.classes

    def _matrix(self, events):
        return self.vectorizer.transform([event["text"] for event in events])

    def learn(self, events):
        self.model.partial_fit(self._matrix(events), labels_of(events), self.classes)

    def score(self, events):
        rows = self.model.predict_proba(self._matrix(events)).tolist()
        return [dict(zip(self.classes, row)) for row in rows]


class ScikitTable:
    def __init__(self, task):
        self.task = task
        self.codes = {
            field: {value: code for code, value in enumerate(values)}
            for field, values in task.categories.items()
        }
        self.categorical = CategoricalNB(min_categories=list(map(len, self.codes.values())))
        self.gaussian = GaussianNB()

    def _matrices(self, events):
        codes = [[table[event[field]] for event in events] for field, table in self.codes.items()]
        numbers = [[event[field] for event in events] for field in self.task.numbers]
        return np.array(codes).T, np.array(numbers, float).T

    def learn(self, events):
        labels = np.array(labels_of(events))
        for model, matrix in zip((self.categorical, self.gaussian), self._matrices(events)):
            model.partial_fit(matrix, labels, self.task.classes)

    def score(self, events):
        codes, numbers = self._matrices(events)
        joint = self.categorical.predict_joint_log_proba(codes) - self.categorical.class_log_prior_
        joint += self.gaussian.predict_joint_log_proba(numbers)
        return [dict(zip(self.task.classes, row)) for row in softmax(joint, axis=1).tolist()]


class VowpalWabbit:
    """Logistic regression. It splits at spaces by itself, which is its fastest way."""

    def __init__(self, task, options=""):
        self.task, self.binary = task, len(task.classes) == 2
        output = "--link logistic" if self.binary else f"--oaa {len(task.classes)} --probabilities"
        bits = task.bits + (0 if self.binary else math.ceil(math.log2(len(task.classes))))
        self.model = vowpalwabbit.Workspace(
            f"--quiet --loss_function logistic {output} -b {bits} "
            + (options or "--ngram 2" * task.chinese)
        )
        marks = (-1, 1) if self.binary else range(1, len(task.classes) + 1)
        self.marks = {name: f"{mark} " for name, mark in zip(task.classes, marks)}

    def line(self, event):
        if self.task.categories:
            numbers = [f"{field}:{event[field]}" for field in self.task.numbers]
            return " ".join(["|", *numbers, *[f"{f}={event[f]}" for f in self.task.categories]])
        text = event["text"].lower().replace("|", " ").replace(":", " ").replace("\n", " ")
        return "| " + (" ".join(text) if self.task.chinese else text)

    def learn(self, events):
        for event in events:
            self.model.learn(self.marks[event["label"]] + self.line(event))

    def score(self, events):
        answers, classes = map(self.model.predict, map(self.line, events)), self.task.classes
        if self.binary:
            return [{classes[0]: 1 - p, classes[1]: p} for p in answers]
        return [dict(zip(classes, row)) for row in answers]


class VowpalWabbitReadyLines(VowpalWabbit):
    """Its lines are made before the clock starts."""

    def line(self, event):
        return event["line"]


class RiverText:
    def __init__(self, task):
        cut = (
            {"tokenizer": list, "ngram_range": (1, 2)}
            if task.chinese
            else {"tokenizer": WORDS.findall}
        )
        self.bag = feature_extraction.BagOfWords(strip_accents=False, **cut)
        self.model = naive_bayes.MultinomialNB()

    def learn(self, events):
        for event in events:
            self.model.learn_one(self.bag.transform_one(event["text"]), event["label"])

    def score(self, events):
        return [self.model.predict_proba_one(self.bag.transform_one(e["text"])) for e in events]


class RiverTextBatches(RiverText):
    def _frame(self, events):
        return self.bag.transform_many(pd.Series([event["text"] for event in events]))

    def learn(self, events):
        self.model.learn_many(self._frame(events), pd.Series(labels_of(events)))

    def score(self, events):
        return self.model.predict_proba_many(self._frame(events)).to_dict("records")


class RiverTable:
    """River has no mixed model, so two of its own share one prior."""

    def __init__(self, task):
        self.task = task
        self.counts, self.gaussian = naive_bayes.MultinomialNB(), naive_bayes.GaussianNB()

    def _parts(self, event):
        counts = {(field, event[field]): 1 for field in self.task.categories}
        return counts, {field: event[field] for field in self.task.numbers}

    def learn(self, events):
        for event in events:
            for model, part in zip((self.counts, self.gaussian), self._parts(event)):
                model.learn_one(part, event["label"])

    def score(self, events):
        return list(map(self._score, events))

    def _score(self, event):
        counts, numbers = self._parts(event)
        first = self.counts.joint_log_likelihood(counts)
        second = self.gaussian.joint_log_likelihood(numbers)
        joint = {c: first[c] + second[c] - math.log(self.counts.p_class(c)) for c in first}
        top = max(joint.values())
        total = sum(math.exp(value - top) for value in joint.values())
        return {name: math.exp(value - top) / total for name, value in joint.items()}
