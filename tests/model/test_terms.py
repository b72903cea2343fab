"""The derived terms against plain Python."""

import math
import re
from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb import Classifier, ConfigError
from streamnb.model.analysis.explanation import explain
from streamnb.model.decisions import predict, rivals
from streamnb.model.learning import Changes, apply
from streamnb.model.model import Model
from streamnb.model.spec import ModelSpec
from streamnb.model.terms.bands import pairs_of
from tests.model.kinds import KINDS, events_of, features_of


def weighed(features, **options):
    return Model(ModelSpec.parse({"features": features, "model": options}))


def teach(model, events):
    apply(model, Changes(model.read(events, {}), [event["label"] for event in events]))


def views(model, events):
    """By owner and kind, as (events, classes)."""
    found, _ = model.evidence(model.read(events, {}), None)
    return {one[:2]: found[:, place] for place, one in enumerate(model.head.layout.outputs)}


def text_keys(text):
    words, padded = re.findall(r"\w+|[!😍]", text), f" {text} "
    return {
        "words": set(words),
        "pairs": {" ".join(pair) for pair in pairwise(["^", *words, "$"])} if words else set(),
        "runs": {padded[at : at + 4] for at in range(min(len(padded) - 3, 500))},
    }


def expected_evidence(lessons, probe, doubt):
    """For the classes a and b, the sum over a probe's keys and the strongest of them."""
    counts, totals = defaultdict(Counter), Counter()
    for keys, label in lessons:
        totals[label] += len(keys)
        for key in keys:
            counts[key][label] += 1
    known, sums, peaks = [counts[key] for key in probe if key in counts], [], []
    for label in "ab":
        share = totals[label] / (totals.total() or 1) or 1
        logs = [math.log(1 + own[label] / share / doubt) for own in known]
        usual = [math.log(1 + own.total() / doubt) for own in known]
        sums.append(sum(logs) / math.sqrt(len(known) + 1))
        peaks.append(max([0, *np.subtract(logs, usual)]))
    return sums, peaks


TEXTS = st.text("abé !😍", max_size=12).map(str.strip) | st.just("abé a " * 150 + "bbbb")


@given(st.lists(st.tuples(TEXTS, st.sampled_from("ab")), min_size=1, max_size=8), TEXTS)
def test_a_texts_terms_are_those_of_the_formula(lessons, probe):
    model = weighed({"t": "text"}, classes=["a", "b"])
    teach(model, [{"t": text, "label": label} for text, label in lessons])
    found = views(model, [{"t": probe}])
    for kind, doubt in (("words", 5), ("pairs", 1), ("runs", 2)):
        counted = [(text_keys(text)[kind], label) for text, label in lessons]
        sums, peaks = expected_evidence(counted, text_keys(probe)[kind], doubt)
        assert found["t", kind][0] == pytest.approx(sums)
        if kind != "runs":
            assert found["t", f"strongest of {kind}"][0] == pytest.approx(peaks)


def band(value, each_doubling):
    doublings = math.floor(math.log2(abs(value))) if value else 0
    return value and (value < 0, doublings, int((abs(value) / 2**doublings - 1) * each_doubling))


def test_bands_and_pairs_of_fields_are_those_of_the_formula():
    random = Random(0)
    events = [
        {
            "c": random.choice(["x", "y", None]),
            "d": random.choice("xyz"),
            "n": random.choice([0, -3, 3, 3.1, 3.2, 5, 7, 1e-9, 1e90]),
            "label": random.choice("aab"),
        }
        for _ in range(300)
    ]

    def pairs(event):
        cells = [(field, event[field]) for field in "cd" if event[field]] + [band(event["n"], 2)]
        return {(one, other) for place, one in enumerate(cells) for other in cells[:place]}

    model = weighed({"c": "categorical", "d": "categorical", "n": "gaussian"})
    teach(model, events)
    found = views(model, events[:30])
    for view, keys, scale in [
        (("n", "coarse bands"), lambda event: {band(event["n"], 2)}, math.sqrt(2)),
        (("n", "fine bands"), lambda event: {band(event["n"], 16)}, math.sqrt(2)),
        (("pairs of fields", "pairs of fields"), pairs, 1),
    ]:
        lessons = [(keys(event), event["label"]) for event in events]
        expected = [expected_evidence(lessons, keys(event), 5)[0] for event in events[:30]]
        np.testing.assert_allclose(found[view], np.array(expected) * scale)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"recent": 5, "half_life": 40, "alpha": 0}], ids=str)
def test_the_shares_add_up_and_the_textbooks_answer_is_still_there(kind, options):
    events, features = events_of(kind, Random(1), 80), features_of(kind) | {"z": "poisson"}
    events = [event | {"z": number % 4} for number, event in enumerate(events)]
    model = weighed(features, **options)
    teach(model, events)
    made = predict(model, inputs := model.read(events[:20], {}), reasons=3)
    for why, row, reasons in zip(
        explain(model, inputs, made), made.probabilities, made.reasons, strict=True
    ):
        second, first = np.sort(row)[-2:]
        assert why.log_odds == pytest.approx(math.log(first / second))
        assert sum(part.share for part in why.contributions) == pytest.approx(why.log_odds)
        for part in (part for part in why.contributions if part.tokens):
            assert sum(token.share for token in part.tokens) == pytest.approx(part.share)
            # Absent tokens have a share, and so has a class that no smoothing makes impossible.
            if part.feature == "x" and kind != "absences" and "alpha" not in options:
                assert all(token.token for token in part.tokens)
        assert len(reasons) == 3

    textbook = Classifier(
        features, weigh=False, **{key: options[key] for key in options.keys() - {"recent"}}
    )
    textbook.learn_many(events, [event["label"] for event in events])
    expected = [pytest.approx(row) for row in textbook.predict_proba_many(events[:20])]
    assert rivals(model, inputs)["plain"].probability_dicts() == expected


def test_views_limits_what_is_counted_and_each_term_is_bounded():
    features = {"t": {"type": "text", "views": ["pairs"], "max_vocabulary": 50}}
    features |= {"x": {"type": "gaussian", "views": []}, "c": "categorical"}
    model = weighed(features)
    kinds = [output.kind for output in model.head.layout.outputs]
    assert kinds == ["tokens", "gaussian", "value", "pairs", "strongest of pairs", "prior"]
    teach(model, [{"t": f"a{n} b{n}", "label": "ab"[n % 2]} for n in range(500)])
    assert 0 < model.derived[0].counts.shared.sizes[0] <= 50
    assert [len(set(pairs_of(fields))) for fields in (2, 3, 20, 21, 200)] == [1, 3, 190, 200, 200]


def test_a_view_that_the_type_lacks_is_refused():
    with pytest.raises(ConfigError, match="'bands' is not one of this type's"):
        Classifier({"t": {"type": "text", "views": ["bands"]}})


@pytest.mark.parametrize("p", [{}, {"a": 0.3, "never": 0.1}])
def test_the_bernoulli_and_positional_models_take_p_and_ngrams(p):
    texts, labels = ["a b", "a", "b c", "c"], "xxyy"

    def odds(**options):
        spec = {"type": "text", "m": 2, "p": p or None, **options}
        (model := Classifier({"t": spec})).learn_many([{"t": text} for text in texts], labels)
        chances = model.predict_proba_one({"t": "a b"})
        return chances["x"] / chances["y"]

    def absent_or_not(held):
        shares = {word: (held.get(word, 0) + 2 * p.get(word, 0.5)) / 4 for word in {*"abc", *p}}
        return math.prod(q if word in ("a", "b") else 1 - q for word, q in shares.items())

    expected = absent_or_not({"a": 2, "b": 1}) / absent_or_not({"b": 1, "c": 2})
    assert odds(event_model="bernoulli") == pytest.approx(expected)

    # Position 0 has had a, a and "a b" in x, and three others in y. Position 1 has had b and c.
    rest = 2 * (0.6 / 4 if p else 1 / 5)
    own = 2 * p["a"] if p else rest
    expected = (2 + own) / own * ((1 + rest) / rest) ** 2
    assert odds(event_model="positional", ngrams=2) == pytest.approx(expected)
