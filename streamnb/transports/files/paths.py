"""Telling regular files from pipes, and formats from names."""

import os
from pathlib import Path

from streamnb.errors import printable

Location = Path | str

_DESCRIPTORS = ("/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def is_standard(path: Location) -> bool:
    return str(path) == "-"


def is_stream(path: Location) -> bool:
    """Whether this is a pipe, a device or an open descriptor, which cannot be gone over again."""
    if is_standard(path) or str(path).startswith(_DESCRIPTORS):
        return True
    # Unlike Path's, these never raise: a path that cannot be looked at fails when it is opened.
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH110, PTH112, PTH113


def extension(path: Location) -> str:
    """The ending that names the format.

    >>> extension("Export.CSV.gz")
    '.csv'
    """
    return Path(str(path).lower().removesuffix(".gz")).suffix


def shown(path: Location, standard: str = "standard input") -> str:
    """The name for a message."""
    return standard if is_standard(path) else printable(str(path))
