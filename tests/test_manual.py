"""The manual's examples run as shown, its links lead somewhere, and its lists are whole."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from typer.main import get_command

from streamnb.cli import app
from streamnb.events import Reason
from streamnb.worker.messages import DeadLetter, Prediction
from tests.programs import ROOT

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.mark.parametrize("page", ["README.md", "docs/feedback.md"])
def test_console_examples_print_what_is_shown(page, tmp_path):
    (tmp_path / "streamnb.toml").write_text(blocks(page, "toml")[0])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    steps = re.findall(
        r"^\$ (.*\n(?:> .*\n)*)((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.M
    )
    assert steps
    for command, shown in steps:
        printed = subprocess.check_output(
            command.replace("\n> ", "\n"),
            shell=True,
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert re.fullmatch(re.escape(shown).replace("…", ".*"), printed), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_command_and_flag_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    for name, command in get_command(app).commands.items():
        flags = [flag for option in command.params for flag in option.opts if flag[0] == "-"]
        for words in (f"streamnb {name}", *flags):
            assert re.search(rf"{words}[ `]", page), words


def test_every_message_field_and_reason_is_documented():
    page = (ROOT / "docs/events.md").read_text()
    for name in (*Prediction.__struct_fields__, *DeadLetter.__struct_fields__, *get_args(Reason)):
        assert f"| `{name}` |" in page
