"""What the report concludes, and how it fits a phone and a sheet of paper in a real browser."""

import io
import json
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from pypdf import PdfReader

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
    _, scores = report(stream(12_000, labels=names), loss=loss)
    with closing(browser.new_page(viewport={"width": 390, "height": 800})) as page:
        page.goto(Path("page.html").absolute().as_uri())
        assert page.evaluate(CUT_OFF) == []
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
        for paper, width in (("A4", 687), ("Letter", 710)):
            page.set_viewport_size({"width": width, "height": 1_000})
            assert page.evaluate(CUT_OFF) == []
            sheets = [s.extract_text() for s in PdfReader(io.BytesIO(page.pdf(format=paper))).pages]
            [matrix] = [sheet for sheet in sheets if "Confusion matrix" in sheet]
            assert "wrong_amount" in matrix.partition("Confusion matrix")[2]
            counts = [n for row in scores["confusion"].values() for n in row.values() if n]
            assert classes > 10 or all(f"{count:,}" in matrix for count in counts)
            [curve] = [sheet for sheet in sheets if "Learning curve" in sheet]
            assert "labelled events" in curve
