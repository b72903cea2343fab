"""The manual's worked examples are true, and its links lead somewhere."""

import doctest
import re
from fractions import Fraction
from math import log
from pathlib import Path

import pytest

from tests.evaluation.support import write, write_config

DOCS = Path(__file__).parents[1] / "docs"


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["../README.md", "library.md", "mathematics.md"])
def test_the_python_runs_as_shown(name):
    failed, tried = doctest.testfile(str(DOCS / name), module_relative=False, encoding="utf-8")
    assert (failed, tried > 0) == (0, True)


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (source, *found)
        for source in [
            DOCS.parent / "README.md",
            *DOCS.glob("*.md"),
            *DOCS.glob("../examples/**/*.md"),
        ]
        for found in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(source))
    ]
    assert links
    for source, path, anchor in links:
        target = source.parent / path if path else source
        assert target.exists(), f"{source.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.+)", page(target).lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{source.name} links to {path}#{anchor}"


def test_explain_prints_the_shares_that_are_worked_by_hand(streamnb):
    worked = page("mathematics.md")
    labelled = re.findall(r'\("([a-z ]+)", (\d+), "(\w+)"\)', worked)
    costs = {"approve": (0, 10), "block": (1, 0), "review": (0.5, 0.5)}
    loss = {action: {"legit": legit, "fraud": fraud} for action, (legit, fraud) in costs.items()}
    write_config(features={"memo": "text", "amount": "gaussian"}, loss=loss)
    events = [{"memo": memo, "amount": amount, "label": label} for memo, amount, label in labelled]
    streamnb("run", "--input", write("old.jsonl", events))
    new = write("new.jsonl", [{"id": "e1", "memo": "gift cards today", "amount": 25}])
    printed = streamnb("explain", new).out.strip()
    assert printed in page("evaluation.md")

    rows = re.findall(r"^\| `?(\w+)`? \| ([\d./]+) \| ([\d./]+) \| (\S+) \|$", worked, re.M)
    assert len(rows) == 4
    for factor, legit, fraud, share in rows:
        assert f"{log(Fraction(legit) / Fraction(fraud)):+.3f}" == share
        assert re.search(rf'{factor}"? +{re.escape(share)}', printed)
