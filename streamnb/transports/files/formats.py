"""Telling the format of a text by its content, and by its name only where that leaves doubt."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Literal

from streamnb import limits
from streamnb.errors import InputError
from streamnb.transports.files.options import ReadOptions
from streamnb.transports.files.text import BYTE_ORDER_MARK

Form = Literal["lines", "array", "table"]

_ARRAY = re.compile(r'\[\s*[{\]]|\{[ \t]*\n\s*"')
_FOREIGN = {
    r"(?i)<(\?xml|!doctype|html|table)\b": "this is HTML or XML; save it as CSV or as .xlsx",
    r"(?i)(%.*\n\s*)*@relation\s": "this is Weka's ARFF; pass --skip-rows the number of its @data "
    "line, --columns the names of its attributes, and --quotes single",
    r'([^\t,;|"\n]* )?__label__\S+\s': "these are fastText's lines; make them a table, as with "
    r"perl -pe 's/(.*?)__label__(\S+) ?/$2\t$1/', and pass --columns label,text --quotes none",
}


def recognise(
    chunks: Iterator[str], ending: str, options: ReadOptions
) -> tuple[Form, Iterator[str]]:
    """The format, and the text again from its start."""
    held, head = list[str](), ""
    for chunk in chunks:
        held.append(chunk if head else chunk.removeprefix(BYTE_ORDER_MARK))
        head = (head + held[-1]).lstrip()
        has_line = "\n" in (head[1:].lstrip() if head[:1] in "[{" else head)
        if has_line or _ARRAY.match(head) or len(head) > limits.EVENT_BYTES:
            break
    for signature, message in _FOREIGN.items():
        if re.match(signature, head) and not options.columns:
            raise InputError(message)
    return _form(head, ending, options), chain(held, chunks)


def _form(head: str, ending: str, options: ReadOptions) -> Form:
    if _ARRAY.match(head) or (ending == ".json" and head.startswith("[")):
        return "array"
    lines = [line.strip() for line in head.split("\n", 10)[:10]]
    if ending in (".json", ".jsonl", ".ndjson"):
        for above, line in enumerate(lines, options.skip_rows):
            if line.startswith("{"):
                break
            if line == "[" or _ARRAY.match(line):
                raise InputError(f"there is text above the JSON array; pass --skip-rows {above}")
        return "lines"
    objects = [line.startswith("{") and line.endswith("}") for line in lines]
    if ending in (".csv", ".tsv") or options.columns or options.separator:
        return "lines" if objects[0] and not options.columns else "table"
    return "lines" if head.startswith("{") or any(objects) else "table"
