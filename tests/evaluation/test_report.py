"""What the report concludes, and how it fits a phone and a sheet of paper in a real browser."""

import io
import json
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from pypdf import PdfReader

from streamnb.evaluation.scores import Against
from tests.evaluation.support import stream, write, write_config
from tests.evaluation.test_evaluate import Page

# Whatever reaches past the page, or past the drawing that it is in.
CUT_OFF = """() => [...document.querySelectorAll('body *')].filter(element => {
    const own = element.getBoundingClientRect(), drawing = element.ownerSVGElement;
    const frame = (drawing ?? document.documentElement).getBoundingClientRect();
    const outside = own.left < frame.left - 1 || own.right > frame.right + 1
        || drawing && (own.top < frame.top - 1 || own.bottom > frame.bottom + 1);
    const overflows = element.matches('td, th') && element.scrollWidth > element.clientWidth + 1;
    return own.width && (outside || overflows);
}).map(element => element.outerHTML.slice(0, 90))"""

# In pixels as drawn, since a chart's type shrinks with the chart.
SMALLEST_TYPE = """() => Math.min(...[...document.querySelectorAll('td, th, small, li, text')].map(
    one => parseFloat(getComputedStyle(one).fontSize) * (one.getScreenCTM?.().a ?? 1)))"""


@pytest.fixture
def report(streamnb):
    def call(events, *flags, **config):
        write_config(**config)
        file = write("events.jsonl", events)
        scores = json.loads(
            streamnb("evaluate", file, "--json", "--report", "page.html", *flags).out
        )
        return " ".join(Page("page.html").text.split()), scores

    return call


def words(count, make):
    chance = Random(0)
    labels = chance.choices("ab", k=count)
    return [{"text": make(chance, n, label), "label": label} for n, label in enumerate(labels)]


def noisy(chance, label):
    return label if chance.random() < 0.7 else chance.choice("ab")


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda r, n, c: noisy(r, c), ["decision? Yes", "trusted? Yes", "Not measurably"]),
        (lambda r, n, c: f"{noisy(r, c)} " * 9, ["it is too sure", "Set model.weigh"]),
        (lambda r, n, c: f"{c}{r.randrange(900)}", ["improving? Yes", "more labels"]),
        (lambda r, n, c: "ab"[(c == "a") == (n > 2_000)], ["got worse", "try model.half_life"]),
        (lambda r, n, c: "same", ["decision? No", "Look for features"]),
    ],
)
def test_it_opens_with_conclusions(report, make, said):
    text, _ = report(words(3_000, make), model={"weigh": False})
    opening = text[: text.index("Learning curve")]
    assert [phrase for phrase in said if phrase not in opening] == []


def test_it_says_by_how_much_and_under_which_costs(report):
    loss = {"pass": {"a": 0, "b": 4}, "stop": {"a": {"field": "amount", "times": 2}, "b": 0}}
    text, scores = report(stream(500, labels="ab"), loss=loss)
    saved = 1 - scores["mean_loss"] / scores["baselines"]["best_constant"]["mean_loss"]
    for phrase in (f"{saved:.0%} less", "costs 4 if b", "costs 2 × amount + 0 if a"):
        assert phrase in text


def test_a_model_that_costs_far_more_than_it_expects_is_not_trusted(report):
    """Its mistakes are too few to show in the calibration error, but each is dear."""
    chance, flags = Random(0), {f"x{n}": "bernoulli" for n in range(6)}
    events = [
        dict.fromkeys(flags, (label == "a") == (chance.random() < 0.97)) | {"label": label}
        for label in chance.choices("ab", k=2_000)
    ]
    loss = {"pass": {"a": 0, "b": 50}, "stop": {"a": 50, "b": 0}}
    text, scores = report(events, features=flags, loss=loss, model={"weigh": False})
    assert scores["calibration_error"] < 0.04
    assert scores["mean_loss"] > 2 * scores["expected_loss"]
    assert "too sure" in scores["verdict"]
    assert "trusted? No" in text
    assert "model.weigh" in scores["next_step"]


def test_one_class_tells_nothing(report):
    text, scores = report(stream(300, labels="a"))
    assert scores["verdict"].startswith("It cannot tell")
    assert scores["auc"] is None
    assert "trusted? That cannot be told" in text


def test_the_next_step_names_a_better_config(report):
    write_config("better.toml")
    text, scores = report(stream(600), "--against", "better.toml", features={"amount": "gaussian"})
    assert "better.toml is the better config" in text
    assert "better.toml" in scores["next_step"]


def test_a_small_difference_keeps_its_digits():
    assert "+3e-05 " in Against("other", 900, 1, 0, 0, 3e-5, (1e-5, 5e-5)).verdict


def test_many_classes_keep_their_costs_names_and_ties(report):
    names = [f"a_name_that_begins_as_all_the_others_do_{n}" for n in range(12)]
    loss = {"automate": dict.fromkeys(names, 1) | {names[3]: 70}, "ask": 2}
    text, scores = report(stream(400, labels=names), loss=loss)
    assert f"costs 70 if {names[3]}, 1 for any other class" in text
    assert "costs 2 for every class" in text
    assert "The config is streamnb.toml" in text
    ranked = text[text.index("Classes, the weakest first") :]
    for truth, row in scores["confusion"].items():
        wrong = {name: count for name, count in row.items() if name != truth}
        most = [name for name, count in wrong.items() if count == max(wrong.values())]
        assert f"{truth}most often taken for {', '.join(most)} (" in ranked


def test_the_worst_tenants_are_named(report):
    events = [event | {"shop": f"shop{n % 3}"} for n, event in enumerate(stream(600))]
    events = [event | {"text": "w2"} if event["shop"] == "shop1" else event for event in events]
    text, _ = report(events, tenants={"field": "shop"})
    assert text.partition("Tenants that fare worst")[2].partition("shop")[2].startswith("1")


def test_it_says_what_its_charts_are_of(report):
    text, _ = report(stream(30, labels="a"))
    assert "in 1 class:" in text
    assert "leaves out 1 event that came before" in text
    assert "a run of its own" not in text
    assert "a run of its own" in report(stream(30), "--folds", 3)[0]


@pytest.mark.parametrize("classes", [2, 7, 77])
def test_nothing_is_cut_off_on_a_phone_or_on_paper(report, browser, classes):
    names = [f"wrong_amount_of_cash_received_{n}" for n in range(classes - 1)] + ["好评" * 12]
    loss = {name: {other: 25_000 * (other != name) for other in names} for name in names[:7]}
    _, scores = report(stream(12_000, labels=names), loss=loss, model={"weigh": False})
    with closing(browser.new_page(viewport={"width": 375, "height": 800})) as page:
        page.goto(Path("page.html").absolute().as_uri())
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate(SMALLEST_TYPE) >= 11
        ranked = page.locator("#classes td:nth-of-type(1)").all_inner_texts()
        assert ranked == [
            f"{f1:.2%}" for f1 in sorted(c["f1"] for c in scores["per_class"].values())
        ]
        assert not any("e+" in label for label in page.locator("svg text").all_text_contents())

        page.emulate_media(media="print")
        assert (
            page.evaluate("getComputedStyle(document.querySelector('.bar div')).borderTopWidth")
            == "16px"
        )
        for paper, width in (("A4", 687), ("Letter", 710), ("A4", 1_017)):
            page.set_viewport_size({"width": width, "height": 1_000})
            assert page.evaluate(CUT_OFF) == []
            printed = io.BytesIO(page.pdf(format=paper, landscape=width > 900))
            sheets = [sheet.extract_text() for sheet in PdfReader(printed).pages]
            [matrix] = [sheet for sheet in sheets if "Confusion matrix" in sheet]
            assert "wrong_amount" in matrix.partition("Confusion matrix")[2]
            assert f"received_{classes - 2}" in matrix
            counts = [n for row in scores["confusion"].values() for n in row.values() if n]
            assert classes > 10 or all(f"{count:,}" in matrix for count in counts)
            [curve] = [sheet for sheet in sheets if "Learning curve" in sheet]
            assert "labelled events" in curve
