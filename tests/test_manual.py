"""The manual's examples are true, its reference is current, and its links lead somewhere."""

import doctest
import re
import runpy
import shlex
import sys
import tomllib
from fractions import Fraction
from math import log
from pathlib import Path

import pytest

from streamnb.config import Config

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
WRITTEN = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(path), re.M | re.S)


def pages_with(text):
    pages = [path for path in WRITTEN if text in read(path)]
    assert pages
    return pytest.mark.parametrize("path", pages, ids=lambda path: path.name)


@pages_with(">>> ")
def test_the_python_runs_as_shown(path):
    failed, tried = doctest.testfile(str(path), module_relative=False, encoding="utf-8")
    assert (failed, tried > 0) == (0, True)


@pages_with("```console")
def test_the_commands_print_what_is_shown(path, streamnb, monkeypatch):
    """They run under the page's first config. In what they print, … stands for any text."""
    Path("streamnb.toml").write_text(blocks(path, "toml")[0], encoding="utf-8")
    steps = re.findall(
        r"^\$ (?:echo '(.*)' \| )?streamnb (.*?)(?: <<END\n((?:> .*\n)*)> END)?\n"
        r"((?:[^$\n].*\n|\n)*)",
        session := "".join(blocks(path, "console")),
        re.M,
    )
    assert len(steps) == len(re.findall(r"^\$ ", session, re.M))
    for echoed, arguments, typed, shown in steps:
        Path("stdin").write_text(echoed or re.sub(r"(?m)^> ", "", typed), encoding="utf-8")
        with Path("stdin").open(encoding="utf-8") as stdin, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stdin)
            printed = "".join(streamnb(*shlex.split(arguments)))
        pattern = ".*".join(map(re.escape, shown.strip().split("…")))
        assert re.search(pattern, printed, re.S), f"streamnb {arguments} printed:\n{printed}"


@pages_with("```toml")
def test_each_config_is_valid(path):
    """One that has no features of its own is read as a change to the page's first."""
    configs = [tomllib.loads(block) for block in blocks(path, "toml")]
    for config in configs:
        base = {} if "features" in config else {"features": {"text": "text"}} | configs[0]
        assert Config.parse(base | config).features


def test_explain_prints_the_shares_that_are_worked_by_hand():
    [printed] = blocks(DOCS / "costs.md", "console")
    worked = read(DOCS / "how-it-works.md")
    rows = re.findall(r"^\| `?(\w+)`? \| ([\d./]+) \| ([\d./]+) \| (\S+) \|$", worked, re.M)
    assert len(rows) == 4
    for factor, legit, fraud, share in rows:
        assert f"{log(Fraction(legit) / Fraction(fraud)):+.3f}" == share
        assert re.search(rf'{factor}"? +{re.escape(share)}', printed)


def test_the_reference_is_current():
    rendered = runpy.run_path(str(DOCS / "generate.py"))["render"]()
    committed = {path.name: read(path) for path in DOCS.glob("reference/*.md")}
    assert committed == rendered, "run `make docs`"


def test_every_link_leads_to_a_file_and_a_heading():
    sources = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("examples/**/*.md")]
    links = [
        (source, *found)
        for source in sources
        for found in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(source))
    ]
    assert links
    for source, path, anchor in links:
        target = source.parent / path if path else source
        assert target.exists(), f"{source.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.+)", read(target).lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{source.name} links to {path}#{anchor}"


def test_every_page_that_another_file_names_exists():
    folders = ("streamnb", "benchmarks", "deploy", "examples")
    files = [*ROOT.iterdir(), *(path for name in folders for path in (ROOT / name).rglob("*"))]
    kinds = ("", ".html", ".js", ".json", ".py", ".toml", ".yaml", ".yml")
    texts = (path.read_bytes() for path in files if path.is_file() and path.suffix in kinds)
    named = {name.decode() for text in texts for name in re.findall(rb"docs/[\w/-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
