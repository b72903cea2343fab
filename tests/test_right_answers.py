"""Textbook values, and figures on public data that a separate plain implementation gave."""

import gzip
import json
import re
from collections import Counter
from math import log
from random import Random
from statistics import fmean

import pytest
from river.datasets import Phishing
from scipy.special import expit
from sklearn.datasets import load_iris, load_wine
from sklearn.naive_bayes import CategoricalNB
from sklearn.preprocessing import OrdinalEncoder

from streamnb import Classifier
from streamnb.config import Config
from streamnb.evaluation import Dataset, cross_validate, hold_out, prequential
from streamnb.sklearn import StreamNBClassifier
from streamnb.transports.files import ReadOptions
from tests.tiers import long

TEXT = {"text": "text"}
BINARY = {"type": "text", "tokenizer": "whitespace", "event_model": "binary"}
COSTS = {
    "publish": {"pos": 0, "neg": 5},
    "hide": {"pos": 1, "neg": 0},
    "review": {"pos": 0.4, "neg": 0.4},
}
ELECTRICITY = ["period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer"]


def exactly(probability):
    return pytest.approx(probability, abs=1e-9)


def about(accuracy):
    return pytest.approx(accuracy / 100, abs=0.001)


@pytest.fixture
def dataset(data_dir):
    def open_(name, features=None, loss=None, **model):
        """By default, numbers are Gaussian and all else is categorical."""
        path = data_dir / f"{name}.jsonl.gz"
        if features is None:
            with gzip.open(path) as file:
                first = json.loads(file.readline())
            del first["id"], first["label"]
            kinds = {str: "categorical", int: "gaussian"}
            features = {field: kinds[type(value)] for field, value in first.items()}
        return Dataset(
            path,
            Config.parse({"features": features, "loss": loss, "model": {"weigh": False} | model}),
            ReadOptions(),
        )

    return open_


def table(**columns):
    """Events from columns, each of which is a list or has one character for each event."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    ("alpha", "variance", "expected"), [(1, "mle", 0.9977502321), (0, "sample", 0.9986923209)]
)
def test_watermelon(alpha, variance, expected):
    """Zhou Zhihua, Machine Learning (2016), table 4.3, each category by its first character."""
    density = "697 774 634 608 556 403 481 437 666 243 245 343 639 657 360 593 719"
    sugar = "460 376 264 318 215 237 149 211 091 267 057 099 161 198 370 042 103"
    melons = table(
        colour="青乌乌青浅青乌乌乌青浅浅青浅乌浅青",
        root="蜷蜷蜷蜷蜷稍稍稍稍硬硬蜷稍稍稍蜷蜷",
        sound="浊沉浊沉浊浊浊浊沉清清浊浊沉浊浊沉",
        texture="清清清清清清稍清稍清模模稍稍清模稍",
        navel="凹凹凹凹凹稍稍稍稍平平平凹凹稍平稍",
        touch="硬硬硬硬硬软软硬硬软硬软硬硬软硬硬",
        density=[int(n) / 1000 for n in density.split()],
        sugar=[int(n) / 1000 for n in sugar.split()],
    )
    features = dict.fromkeys(melons[0], "categorical")
    features |= {name: {"type": "gaussian", "variance": variance} for name in ("density", "sugar")}
    model = Classifier(features, alpha=alpha)
    model.learn_many(melons, "是" * 8 + "否" * 9)
    assert model.predict_proba_one(melons[0])["是"] == exactly(expected)


@pytest.mark.parametrize(("alpha", "expected"), [(1, 0.7353139770), (0, 0.7954173486)])
def test_play_tennis(alpha, expected):
    """Mitchell, Machine Learning (1997), table 3.2, with each value by its first letter."""
    days = table(
        outlook="SSORRROSSRSOOR",
        temperature="HHHMCCCMCMMMHM",
        humidity="HHHHNNNHNNNHNH",
        wind="WSWWWSSWWWSSWS",
    )
    model = Classifier(dict.fromkeys(days[0], "categorical"), alpha=alpha)
    model.learn_many(days, "NNYYYNYNYYYYYN")
    day = {"outlook": "S", "temperature": "C", "humidity": "H", "wind": "S"}
    assert model.predict_proba_one(day)["N"] == exactly(expected)


@pytest.mark.parametrize(("load", "wrong"), [(load_iris, 6), (load_wine, 2)])
def test_the_data_that_scikit_learn_ships(load, wrong):
    """GaussianNB gets so many of its training events wrong."""
    X, y = load(return_X_y=True)
    assert (
        StreamNBClassifier(prior="empirical", weigh=False).fit(X, y).predict(X) != y
    ).sum() == wrong


def test_the_phishing_data_that_river_ships():
    events, labels = zip(*Phishing(), strict=True)
    X = OrdinalEncoder().fit_transform([list(event.values()) for event in events])
    ours = StreamNBClassifier(
        dict.fromkeys(events[0], "categorical"), prior="empirical", weigh=False
    )
    expected = CategoricalNB().fit(X, labels).predict_proba(X)
    assert ours.fit(events, labels).predict_proba(events) == exactly(expected)


@pytest.mark.parametrize(
    ("event_model", "expected"), [("multinomial", 0.6897586118), ("bernoulli", 0.1910667888)]
)
def test_manning_raghavan_and_schutze(event_model, expected):
    model = Classifier({"text": {"type": "text", "event_model": event_model}}, prior="empirical")
    for text in ("Chinese Beijing Chinese", "Chinese Chinese Shanghai", "Chinese Macao"):
        model.learn_one({"text": text}, "yes")
    model.learn_one({"text": "Tokyo Japan Chinese"}, "no")
    probabilities = model.predict_proba_one({"text": "Chinese Chinese Chinese Tokyo Japan"})
    assert probabilities["yes"] == exactly(expected)


@pytest.mark.parametrize(
    ("name", "features", "accuracy"),
    [
        ("sms", TEXT, 98.64),
        long("movie-sentences", TEXT, 78.14),
        long("movie-reviews", TEXT, 81.35),
        ("takeaway-zh", TEXT, 87.89),
        ("german-credit", None, 75.4),
        long("movie-sentences", {"text": BINARY}, 77.77),
        long("movie-reviews", {"text": BINARY}, 82.90),
        ("movie-sentences", {"text": BINARY | {"ngrams": 2}}, 78.74),
        long("movie-reviews", {"text": BINARY | {"ngrams": 2}}, 85.55),
    ],
)
def test_ten_folds(dataset, name, features, accuracy):
    assert cross_validate(dataset(name, features), 10).scores.accuracy == about(accuracy)


@pytest.mark.parametrize(
    ("name", "features", "accuracy"), [("banking77", TEXT, 78.60), long("adult", None, 82.99)]
)
def test_the_test_file(dataset, name, features, accuracy):
    train, test = (dataset(f"{name}-{part}", features) for part in ("train", "test"))
    assert hold_out(train, test).scores.accuracy == about(accuracy)


@pytest.mark.parametrize(("half_life", "accuracy"), [(None, 73.65), (20, 89.3)])
@pytest.mark.long
def test_electricity_needs_forgetting(dataset, half_life, accuracy):
    data = dataset("electricity", dict.fromkeys(ELECTRICITY, "gaussian"), half_life=half_life)
    scores = prequential(data, batch=1).scores
    assert scores.accuracy == about(accuracy)
    assert scores.baselines.repeat_last_label.accuracy == about(85.33)
    assert any("half_life" in note for note in scores.notes) == (half_life is None)


@pytest.mark.parametrize(
    ("name", "losses"),
    [
        ("movie-reviews", {"most_probable_loss": 0.680}),
        long("movie-sentences", {"most_probable_loss": 0.754, "mean_loss": 0.364}),
        ("takeaway-zh", {"most_probable_loss": 0.332, "mean_loss": 0.253, "expected_loss": 0.037}),
    ],
)
def test_losses_without_calibration(dataset, name, losses):
    scores = prequential(dataset(name, TEXT, COSTS), batch=1).scores
    assert {key: getattr(scores, key) for key in losses} == pytest.approx(losses, abs=0.001)


def test_losses_on_long_reviews_equal_a_recount_in_plain_python(dataset, data_dir):
    counts, labels, totals = {"pos": Counter(), "neg": Counter()}, Counter(), Counter()
    known, realised, expected = set(), [], []
    with gzip.open(data_dir / "movie-reviews.jsonl.gz") as file:
        reviews = [(one["text"], one["label"]) for one in map(json.loads, file)]
    for text, label in reviews:
        words = Counter(re.findall(r"\w+", text.lower()))
        seen = [(word, times) for word, times in words.items() if word in known]
        pos, neg = (
            log(labels[c] + 1)
            + sum(times * log((counts[c][w] + 1) / (totals[c] + len(known))) for w, times in seen)
            for c in counts
        )
        p = expit(pos - neg)
        risks = {action: p * cost["pos"] + (1 - p) * cost["neg"] for action, cost in COSTS.items()}
        realised.append(COSTS[min(risks, key=risks.get)][label])
        expected.append(min(risks.values()))
        counts[label].update(words)
        known.update(words)
        labels[label] += 1
        totals[label] += words.total()
    scores = prequential(dataset("movie-reviews", TEXT, COSTS), batch=1).scores
    assert scores.mean_loss == exactly(fmean(realised))
    assert scores.expected_loss == exactly(fmean(expected))


@pytest.mark.parametrize(
    ("name", "loss", "error"),
    [
        ("movie-reviews", 0.32, 0.05),
        long("movie-sentences", 0.33, 0.03),
        ("takeaway-zh", 0.18, 0.03),
    ],
)
def test_calibration_makes_the_loss_matrix_pay(dataset, name, loss, error):
    scores = prequential(dataset(name, TEXT, COSTS, calibrate=True)).scores
    assert scores.mean_loss <= loss
    assert scores.calibration_error <= error


def test_calibration_helps_with_77_classes(dataset):
    plain, calibrated = (
        prequential(dataset("banking77-train", TEXT, calibrate=on)).scores for on in (False, True)
    )
    assert calibrated.log_loss <= 0.95 * plain.log_loss


@pytest.mark.parametrize(
    "name", ["sms", "movie-reviews", "movie-sentences", "takeaway-zh", "banking77-train"]
)
def test_calibration_does_little_harm_over_the_first_100_labels(data_dir, tmp_path, name):
    start = tmp_path / "start.jsonl"
    with gzip.open(data_dir / f"{name}.jsonl.gz") as file:
        start.write_bytes(b"".join(file.readline() for _ in range(100)))
    configs = (
        Config.parse({"features": TEXT, "model": {"weigh": False, "calibrate": on}})
        for on in (False, True)
    )
    plain, calibrated = (
        prequential(Dataset(start, config, ReadOptions())).scores for config in configs
    )
    assert calibrated.log_loss <= 1.1 * plain.log_loss


@pytest.mark.parametrize(
    ("name", "best_peer"),
    [
        ("sms", 0.079),
        ("movie-sentences", 0.515),
        ("takeaway-zh", 0.294),
        ("banking77-train", 1.017),
        long("adult-train", 0.338),
        ("german-credit", 0.531),
    ],
)
def test_weighed_it_has_less_log_loss_than_the_best_online_peer(dataset, name, best_peer):
    """Even in batches and with no floor, where the peers' figures are one at a time and floored."""
    features = None if name in ("adult-train", "german-credit") else TEXT
    classes = sorted({label for some in dataset(name, features) for label in some.labels})
    scores = prequential(dataset(name, features, weigh=None, classes=classes)).scores
    assert scores.log_loss < best_peer < scores.plain.log_loss


@pytest.mark.parametrize(
    ("change", "with_tenants", "shared_alone", "each_alone"),
    [
        ("none", 89.3, 88.8, 87.8),
        ("two shops inverted", 87.8, 76.1, 87.8),
        long("split", 87.8, 88.8, 71.5),
    ],
)
def test_tenants_are_as_good_as_the_better_of_sharing_all_and_nothing(
    data_dir, tmp_path, change, with_tenants, shared_alone, each_alone
):
    with gzip.open(data_dir / "shops-zh.jsonl.gz") as file:
        events, random = list(map(json.loads, file)), Random(0)
    classes = sorted({event["label"] for event in events})
    for event in events:
        if change == "two shops inverted" and event["shop"] in ("fruit", "books"):
            event["label"] = classes[event["label"] == classes[0]]
        event["shop"] += f" {random.randrange(30)}" if change == "split" else ""
    (path := tmp_path / "shops.jsonl").write_text("\n".join(map(json.dumps, events)))
    config = Config.parse(
        {
            "features": TEXT,
            "tenants": {"field": "shop", "min_sharing": 1},
            "model": {"weigh": False},
        }
    )
    scores = prequential(Dataset(path, config, ReadOptions())).scores
    assert 100 * scores.accuracy >= with_tenants
    assert 100 * scores.shared_alone.accuracy == pytest.approx(shared_alone, abs=0.5)
    assert 100 * scores.each_alone.accuracy == pytest.approx(each_alone, abs=1)
