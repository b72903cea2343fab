"""Where a config names a class, and so what must be edited when that class changes."""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from streamnb.config.sections import Config
from streamnb.fields.values import canonical

Key = tuple[str, ...]
_WORD = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|[\w.+-]+?(?=\s*[,\]}#]|\s*$)|[\w-]+""")
"""A string, a number or a bare key of TOML."""
_MARK = "\ue000"


def keys_naming(config: Config, names: Collection[str]) -> list[Key]:
    """The keys whose lists, tables or values name any of these classes."""
    wanted = set(map(canonical, names))
    return [key for key, own in _class_names(config) if wanted.intersection(map(canonical, own))]


def lines_naming(text: str, keys: list[Key], names: Collection[str]) -> list[tuple[Key, int]]:
    """The numbers of the lines of a config's file where those keys name these classes.

    An action or a field may be called as a class is. So each word that might be one is changed in
    turn, and the file is read again to see under which key the change has come.
    """
    wanted, lines, found = set(map(canonical, names)), text.split("\n"), []
    for number, line in enumerate(lines):
        for word in _WORD.finditer(line):
            if _meaning(word[0]) not in wanted:
                continue
            marked = f'{line[: word.start()]}"{_MARK}"{line[word.end() :]}'
            with suppress(tomllib.TOMLDecodeError):
                settings = tomllib.loads("\n".join([*lines[:number], marked, *lines[number + 1 :]]))
                for path in _marked(settings, ()):
                    found += [(key, number + 1) for key in keys if path[: len(key)] == key]
    return list(dict.fromkeys(found))


def _class_names(config: Config) -> Iterator[tuple[Key, Collection[Any]]]:
    model, assume = config.model, config.feedback.assume if config.feedback else {}
    yield ("model", "classes"), model.classes or ()
    yield ("model", "prior"), model.prior if isinstance(model.prior, dict) else ()
    yield ("model", "descriptions"), model.descriptions
    for tenant, texts in config.tenants.descriptions.items() if config.tenants else ():
        yield ("tenants", "descriptions", tenant), texts
    own = config.tenants.loss.items() if config.tenants else ()
    for key, loss in [(("loss",), config.loss), *((("tenants", "loss", t), one) for t, one in own)]:
        rows = (loss or {}).items()
        yield from (((*key, action), row) for action, row in rows if isinstance(row, dict))
    yield (
        ("feedback", "assume"),
        [*assume.values(), *(assume if config.classes_are_actions else ())],
    )
    shapes = [(("events",), config.events), *((("inputs", t), s) for t, s in config.inputs.items())]
    for key, shape in shapes:
        if not isinstance(shape.label, str):
            yield (*key, "label"), [shape.label.value, *shape.label.map.values()]
    if config.classes_are_actions:
        actions = config.explore.actions if config.explore else {}
        yield ("model", "fallback"), [model.fallback]
        yield ("review", "actions"), config.review.actions if config.review else ()
        yield ("explore", "actions"), [*actions, *actions.values()]


def _meaning(word: str) -> str:
    with suppress(ValueError):
        return canonical(tomllib.loads(f"it = {word}")["it"] if word[0] in "\"'" else word)
    return ""


def _marked(value: Any, path: Key) -> Iterator[Key]:
    """The paths to the mark, whether it is a value, an item of a list or a key of a table."""
    if value == _MARK or (isinstance(value, dict | list) and _MARK in value):
        yield path
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from _marked(item, (*path, key))
