"""Writing files without harming any: never over an input, and never half of one."""

import gzip
import os
import re
import secrets
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from streamnb.errors import ConfigError, StreamnbError
from streamnb.transports.files.paths import Location, is_standard, is_stream, shown

_START_BYTES = 4 << 20
_UNSEEN = re.compile(
    rb"\x7f|\xc2[\x80-\x9f]|\xd8\x9c|\xe2\x80[\x8e\x8f\xa8-\xae]|\xe2\x81[\xa6-\xa9]"
)
"""In UTF-8, the controls that JSON lets through and a terminal acts on, those of direction too."""


def escaped(json: bytes) -> bytes:
    """The same JSON, such that it is safe to show."""
    if json.isascii() and b"\x7f" not in json:
        return json
    return _UNSEEN.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), json)


def refuse_overwrite(output: Location | None, inputs: Iterable[Location | None]) -> None:
    """Refuse an output that is one of the inputs, under whatever name."""
    if output is None or (written := _identity(output, sys.stdout)) is None:
        return
    for path in inputs:
        if path is not None and _identity(path, sys.stdin) == written:
            raise ConfigError(
                f"writing to {shown(output, 'standard output')} would overwrite "
                f"{shown(path)}, which this command reads; choose another file"
            )


def refuse_other_kind(path: Location, kind: str, is_kind: Callable[[bytes], bool]) -> None:
    """Refuse to replace a file unless it is empty, or its start shows that it is of this kind."""
    if is_stream(path) or not os.path.isfile(path):  # noqa: PTH113 - unlike Path's, it never raises
        return
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    with suppress(OSError, EOFError, zlib.error), opener(path, "rb") as file:
        if not (start := file.read(_START_BYTES)) or is_kind(start):
            return
    raise ConfigError(f"{shown(path)} exists and is not {kind}; delete it, or choose another file")


def refuse_shared(outputs: Iterable[Location]) -> None:
    seen = set()
    for path in outputs:
        identity = "-" if is_standard(path) else _identity(path, sys.stdout)
        if identity is not None and identity in seen:
            raise ConfigError(
                f"two outputs go to {shown(path, 'standard output')}; give each a file of its own"
            )
        seen.add(identity)


def refuse_unwritable(path: Location) -> None:
    """Fail at the start, rather than after the work."""
    if is_stream(path):
        return
    target = Path(os.path.realpath(path))
    with writing(path):
        if target.is_dir():
            cause = "it is a folder"
        elif not target.parent.is_dir():
            cause = "its folder does not exist"
        elif not os.access(target if target.exists() else target.parent, os.W_OK):
            cause = "permission denied"
        else:
            return
    raise ConfigError(f"cannot write {shown(path)}: {cause}")


def _identity(path: Location, standard: IO[Any]) -> object:
    """What is equal for two names of one regular file, existing or not. None for a device."""
    try:
        status = os.fstat(standard.fileno()) if is_standard(path) else Path(path).stat()
    except (OSError, ValueError):
        return None if is_standard(path) else os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


@contextmanager
def writing(path: Location) -> Iterator[None]:
    """Name the file in a failure. A closed pipe is left as it is: its reader has had enough."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        name = shown(path, "standard output")
        raise StreamnbError(f"cannot write {name}: {error.strerror or error}") from None


@contextmanager
def direct_write(path: Location) -> Iterator[BinaryIO]:
    """Write in place, so that whatever was flushed survives a failure."""
    with writing(path):
        if is_standard(path):
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        else:
            mode = "ab" if is_stream(path) else "wb"
            with Path(path).open(mode) as file, _zipped(file, path) as zipped:
                yield zipped


@contextmanager
def atomic_write(path: Location, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that appears whole when the block ends, or not at all. `.gz` is compressed.

    It keeps the mode of one that it replaces, unless it is `private` and so its owner's alone.
    """
    if is_stream(path):
        with direct_write(path) as file:
            yield file
        return
    refuse_unwritable(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    with writing(path), ExitStack() as stack:
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        file = stack.enter_context(partial.open("wb"))
        stack.callback(partial.unlink, missing_ok=True)
        if target.exists() and not private:
            shutil.copymode(target, partial)
        with _zipped(file, path) as zipped:
            yield zipped
        file.flush()
        os.fsync(file.fileno())
        partial.replace(target)


def _zipped(file: IO[bytes], path: Location) -> AbstractContextManager[Any]:
    if str(path).lower().endswith(".gz"):
        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    return nullcontext(file)
