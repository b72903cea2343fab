"""A proposal as commented TOML."""

import re
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from statistics import median
from typing import Any

from streamnb.errors import printable, quote
from streamnb.fields.values import canonical
from streamnb.inference.columns import Column
from streamnb.inference.proposal import Proposal

_MOST_IN_MATRIX = 10
_FEW_LABELS, _ENCODER = 200, "Xenova/all-MiniLM-L6-v2"


def render(proposal: Proposal) -> str:
    return "".join(f"{line}\n" for line in _lines(proposal))


def _lines(proposal: Proposal) -> Iterator[str]:
    yield _comment(
        f"Written by `streamnb init` from {proposal.sampled:,} of the "
        f"{proposal.records:,} records of {proposal.file}."
    )
    if proposal.flags:
        yield _comment(f"Commands that read that file need: {proposal.flags}")
    review = "review"
    while review in map(canonical, proposal.classes):
        review += "_by_hand"
    yield from ("", "[model]")
    yield f'name = "{_name(proposal)}"  # Configs with the same name and store share one model.'
    yield f'fallback = "{review}"  # The decision until two classes have labels.'
    if proposal.drifts:
        yield "recent = 20  # The labels come in runs, so also heed the latest ones."
    yield from ("", "[events]")
    if proposal.id:
        yield f"id = {toml_string(proposal.id)}"
    yield f"label = {toml_string(proposal.label)}"
    yield from ("", "[features]", *_features(proposal))
    if proposal.id:
        yield from ("", "# To label events later by id, and to correct or erase them, uncomment:")
        yield from ("# [feedback]", '# keep = "forever"')
    if len(proposal.classes) > 1:
        yield ""
        matrix = _matrix if len(proposal.classes) <= _MOST_IN_MATRIX else _two_actions
        yield from (f"# {line}".rstrip() for line in matrix(list(proposal.classes), review))


def _features(proposal: Proposal) -> Iterator[str]:
    for column in proposal.features:
        for warning in column.warnings:
            yield _comment(f"Warning: {quote(column.name)} {warning}.")
        yield from map(_comment, column.notes)
        yield f"{_feature(column)}  {_comment(column.why)}"
        if column.type == "text" and median(proposal.classes.values()) < _FEW_LABELS:
            yield "# With so few labels, try the extra `embed` and an encoder. This one is English:"
            yield f"# {_feature(column, encoder=_ENCODER)}"
    for column in proposal.left_out:
        yield _comment(f"Left out {quote(column.name)}: {column.why}.")
        if column.leaks:
            yield f"# {_feature(column)}  # Only if new events have it too."


def _name(proposal: Proposal) -> str:
    """After the file and the label, with a digest of them and of the features to tell it apart."""
    words = re.findall("[A-Za-z0-9]+", f"{Path(proposal.file).name.split('.')[0]} {proposal.label}")
    about = repr([proposal.file, proposal.label, [column.name for column in proposal.features]])
    return "-".join([*words, blake2b(about.encode(), digest_size=3).hexdigest()])[-60:].lstrip("-")


def _feature(column: Column, **more: str) -> str:
    if not (options := column.options | more):
        return f'{_key(column.name)} = "{column.type}"'
    inline = ", ".join(f"{key} = {_value(value)}" for key, value in options.items())
    return f'{_key(column.name)} = {{type = "{column.type}", {inline}}}'


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(repr(number).removesuffix('.0') for number in value)}]"
    return toml_string(value)


def _matrix(classes: list[str], review: str) -> Iterator[str]:
    yield "What each action costs for each true class. The decision is the action of least"
    yield "expected cost. To use it, uncomment from [loss] on and put in your own costs."
    yield "Labels outside these classes are then rejected."
    yield ""
    yield "[loss]"
    rows = {action: [float(action != name) for name in classes] for action in classes}
    rows[review] = [0.3] * len(classes)
    for action, costs in rows.items():
        cells = (f"{_key(name)} = {cost:g}" for name, cost in zip(classes, costs, strict=True))
        yield f"{_key(action)} = {{{', '.join(cells)}}}"


def _two_actions(classes: list[str], review: str) -> Iterator[str]:
    yield f"With no [loss], the decision is the most probable of the {len(classes)} classes."
    yield "This example instead sends an event to review when it may be of a costly class;"
    yield "`predicted` still names the class. To use it, uncomment from [loss] on and put in"
    yield "your own costs. Labels outside these classes are then rejected."
    yield ""
    yield "[loss]"
    yield "[loss.automate]"
    yield from (f"{_key(name)} = {int(name == classes[-1])}" for name in classes)
    yield f"[loss.{review}]"
    yield from (f"{_key(name)} = 0.3" for name in classes)


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_string(name)


def toml_string(text: str) -> str:
    r"""A TOML string that holds only printable characters.

    >>> print(toml_string('a "b"\n'))
    "a \"b\"\u000A"
    """
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    if char.isprintable():
        return char
    return f"\\u{ord(char):04X}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08X}"
