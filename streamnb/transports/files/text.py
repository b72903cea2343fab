"""From a file's bytes to chunks of text, and from chunks to lines.

Every step passes on what it has at once, so nothing waits on a quiet pipe. A byte that is not
UTF-8 becomes a lone surrogate, so that a bad record can be set aside as it was.
"""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from streamnb import limits
from streamnb.errors import InputError
from streamnb.transports.files.options import ReadOptions

CHUNK_BYTES = 1 << 17
BYTE_ORDER_MARK = "\ufeff"
_SAVE = "; save it as CSV or JSON Lines, gzipped or not"
_SIGNATURES = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": f"this is a workbook or a zip archive{_SAVE}",
    rb"PAR1\x15": f"this is a Parquet file{_SAVE}",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh91AY": f"this is compressed with zstd, xz or bzip2{_SAVE}",
}
_WIDE_SIGNATURES = {
    rb"(\xff\xfe|\xfe\xff).{0,198}\0": "the text seems to be UTF-16; pass --encoding utf-16",
    rb"(.\0){4}": "the text is not UTF-8; if it is UTF-16, pass --encoding utf-16-le",
    rb"(\0.){4}": "the text is not UTF-8; if it is UTF-16, pass --encoding utf-16-be",
}
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def unzipped(file: io.BufferedReader) -> Iterator[bytes]:
    source = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(b"\x1f") else file
    try:
        yield from iter(partial(source.read1, CHUNK_BYTES), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("the gzip data is damaged or cut short; copy the file again") from None


def decoded(chunks: Iterator[bytes], options: ReadOptions) -> Iterator[str]:
    """The text below the rows to skip, with a line feed for every line end."""
    _refuse_by_signature(first := next(chunks, b""), options)
    decoder = codecs.getincrementaldecoder("utf-8" if options.is_utf8 else options.encoding)
    errors, skip = "surrogateescape" if options.is_utf8 else "strict", options.skip_rows
    decode = io.IncrementalNewlineDecoder(decoder(errors), translate=True).decode
    try:
        for chunk in chain([first], chunks, [b""]):
            *skipped, rest = decode(chunk, final=not chunk).split("\n", skip)
            if not (skip := skip - len(skipped)):
                yield rest
    except UnicodeError:
        raise InputError(
            f"the text is not {options.encoding}; name its encoding with --encoding"
        ) from None


def _refuse_by_signature(start: bytes, options: ReadOptions) -> None:
    is_wide = codecs.lookup(options.encoding).name.startswith(("utf-16", "utf-32"))
    for signature, message in (_SIGNATURES | ({} if is_wide else _WIDE_SIGNATURES)).items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(message)
    if start.startswith(codecs.BOM_UTF8) and not options.is_utf8:
        raise InputError("it starts with the byte-order mark of UTF-8; leave out --encoding")


def checked_utf8(chunks: Iterable[str], line: int, remedy: str = "") -> Iterator[str]:
    """Refuse what was not UTF-8. A character cut off by the end only spoils the last record."""
    before = ""
    for chunk in chunks:  # The last holds nothing but such a character, and is not checked.
        if not before.isascii() and (bad := _NOT_UTF8.search(before)):
            line += before.count("\n", 0, bad.start())
            raise InputError(
                f"line {line} is not UTF-8; name the file's encoding with --encoding "
                f"(such as cp1252, latin-1 or gb18030){remedy}"
            )
        yield before
        line, before = line + before.count("\n"), chunk
    yield before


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
