"""From a file's bytes to chunks of UTF-8 with one kind of line end, and from chunks to lines.

Every step passes on what it has at once, so nothing waits on a quiet pipe.
"""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from streamnb import limits
from streamnb.errors import InputError

CHUNK_BYTES = 1 << 17
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1\x15": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
}


class _Raw(io.RawIOBase):
    """A function that reads bytes, as a stream."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def unzipped(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """The bytes that `read` gives, decompressed if they are gzip."""
    raw = io.BufferedReader(_Raw(read))
    try:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(1).startswith(b"\x1f") else raw
        chunk = file.read1(CHUNK_BYTES)
        for magic, kind in _NOT_TEXT.items():
            if chunk.startswith(magic):
                raise InputError(f"this is {kind}; save it as CSV or JSON Lines, gzipped or not")
        while chunk:
            yield chunk
            chunk = file.read1(CHUNK_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("the gzip data is damaged or cut short; copy the file again") from None


def transcoded(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Text in another encoding, as UTF-8."""
    try:
        for text in codecs.iterdecode(_without_utf8_mark(chunks), encoding):
            yield text.encode()
    except UnicodeError:
        raise InputError(f"the text is not {encoding}; name its encoding with --encoding") from None


def _without_utf8_mark(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for number, chunk in enumerate(chunks):
        if number == 0 and chunk.startswith(codecs.BOM_UTF8):
            raise InputError("it starts with the byte-order mark of UTF-8; leave out --encoding")
        yield chunk


def with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    r"""Turn CRLF and CR into LF, even where a chunk ends between the two.

    >>> b"".join(with_line_feeds([b"a\r", b"\nb\rc"]))
    b'a\nb\nc'
    """
    after_return = False
    for chunk in chunks:
        text = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def after_lines(chunks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        *skipped, rest = chunk.split(b"\n", count)
        count -= len(skipped)
        if not count:
            yield rest


def checked_utf8(chunks: Iterable[bytes], line: int, remedy: str = "") -> Iterator[bytes]:
    """Refuse what is not UTF-8. A character cut off by the end only spoils the last record."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for chunk in chunks:
        try:
            decoder.decode(chunk)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"line {line} is not UTF-8; name the file's encoding with --encoding "
                f"(such as cp1252, latin-1 or gb18030){remedy}"
            ) from None
        line += chunk.count(b"\n")
        yield chunk


def split_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The lines that each chunk completes. One over the limit is cut to a byte more than that."""
    rest = b""
    for chunk in chunks:
        lines = chunk.split(b"\n")
        lines[0] = (rest + lines[0])[: limits.EVENT_BYTES + 1]
        rest = lines.pop()
        if not lines:
            continue
        # Files that were joined keep their byte-order marks.
        if codecs.BOM_UTF8[:1] in chunk or lines[0].startswith(codecs.BOM_UTF8):
            lines = [_without_mark(line) for line in lines]
        yield lines
    if rest:
        yield [_without_mark(rest)]


def _without_mark(line: bytes) -> bytes:
    return line if len(line) > limits.EVENT_BYTES else line.removeprefix(codecs.BOM_UTF8)
