"""From a file's bytes to chunks of text, and from chunks to lines.

Every step passes on what it has at once, so nothing waits on a quiet pipe. A byte that does not
decode becomes a lone surrogate, so that a bad record can be set aside as it was.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from streamnb import limits
from streamnb.errors import InputError

CHUNK_BYTES = 1 << 17
BYTE_ORDER_MARK = "\ufeff"
NOT_TEXT = re.compile("[\udc80-\udcff]")
NAME_ENCODING = (
    "name the file's encoding, as in --encoding cp1252, --encoding utf-16 or --encoding utf-16-le"
)


def decoded(chunks: Iterable[bytes], encoding: str, skip: int, *, strict: bool) -> Iterator[str]:
    """The text below the lines to skip, with a line feed for every line end."""
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    decode, line = io.IncrementalNewlineDecoder(decoder, translate=True).decode, skip + 1
    try:
        for chunk in chain(chunks, [b""]):
            *skipped, text = decode(chunk, final=not chunk).split("\n", skip)
            # A character that the file's end cuts off spoils only the last record.
            if strict and chunk and not text.isascii() and (bad := NOT_TEXT.search(text)):
                line += text.count("\n", 0, bad.start())
                raise UnicodeError
            if not (skip := skip - len(skipped)):
                line += text.count("\n")
                yield text
    except UnicodeError:
        raise InputError(
            f"line {line} is not {encoding.upper()}; {NAME_ENCODING}. "
            "If only some records of JSON are bad, `run --rejects FILE` sets them aside"
        ) from None


def split_lines(chunks: Iterable[str]) -> Iterator[list[str]]:
    """The lines that each chunk completes. One over the limit is cut, and is still over it."""
    rest = ""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split("\n")
        rest = rest[: limits.EVENT_BYTES + 2]
        # Files that were joined keep their byte-order marks.
        yield [line.removeprefix(BYTE_ORDER_MARK) for line in lines]
    yield [rest.removeprefix(BYTE_ORDER_MARK)] * bool(rest)


def as_bytes(text: str) -> bytes:
    """A record as it was in the file, up to a byte past the limit."""
    return text.encode(errors="surrogateescape")[: limits.EVENT_BYTES + 1]
