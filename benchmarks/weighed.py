"""The default model's time beside Vowpal Wabbit with as rich a model, and each term's memory."""

from collections import Counter
from dataclasses import replace
from functools import partial

from benchmarks import peers
from benchmarks.library import ROUNDS, split_of, task_of, trial_of
from benchmarks.measure import medians, table, target
from streamnb.model.terms.lift import CountedKeys
from streamnb.model.terms.trees import Trees

_PAIR_BITS = 4
"""Vowpal Wabbit's table is made this much larger, to hold its pairs."""


def main():
    rows, leads = [], {}
    for name in ("movie-sentences", "movie-reviews", "takeaway-zh", "banking77", "adult"):
        train, test = split_of(name)
        task = task_of(train + test, chinese=name.endswith("-zh"))
        task = replace(task, bits=task.bits + _PAIR_BITS)
        richer = "-q ::" if task.categories else "--ngram 2"
        contenders = {
            "streamnb": partial(peers.Streamnb, weigh=True),
            "Vowpal Wabbit": partial(peers.VowpalWabbit, options=richer),
        }
        (learned := contenders["streamnb"](task)).learn(train)
        learned.score(test[:10])
        trials = {
            who: partial(trial_of, made, task, train, test) for who, made in contenders.items()
        }
        figures = medians(trials, ROUNDS)
        commonest = 100 * max(Counter(peers.labels_of(test)).values()) / len(test)
        assert all(own["accuracy"] > commonest for own in figures.values())
        rows += [[name, who, *own.values()] for who, own in figures.items()]
        ours, theirs = figures.values()
        leads |= {f"{name}, {work}": theirs[work] / ours[work] for work in ("learn", "score")}
        _memory(name, len(train), learned.model._model)
    table("Weighed: microseconds an event", ["", "", "Learn", "Score", "Accuracy, %"], rows)
    for work, lead in leads.items():
        target(f"{work}, times Vowpal Wabbit", lead, at_least=1)


def _memory(name, labels, model):
    keys, used = Counter(), 0
    for view in (term for term in model.derived if isinstance(term, CountedKeys | Trees)):
        counts = view.counted[0].shared
        for spec, size in zip(view.specs.values(), counts.sizes, strict=True):
            keys[spec.kind] += size
        words, matrix = counts.vocabulary, counts.matrix
        arrays = words.text, words.bounds, words.index, matrix.rows, matrix.cells
        used += sum(array.nbytes for array in arrays)
    title = f"{name}: keys of each term after {labels:,} labels, at {used / keys.total():.0f} bytes"
    table(title, list(keys), [list(keys.values())])
