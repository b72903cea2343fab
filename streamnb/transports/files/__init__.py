"""Files and pipes: one reader for every format, and the worker's source and sink over them."""

from streamnb.transports.files.options import Progress, ReadOptions
from streamnb.transports.files.output import atomic_write, refuse_other_kind, refuse_overwrite
from streamnb.transports.files.reader import Reader, read_runs
from streamnb.transports.files.sink import FileSink
from streamnb.transports.files.source import FileSource

__all__ = [
    "FileSink",
    "FileSource",
    "Progress",
    "ReadOptions",
    "Reader",
    "atomic_write",
    "read_runs",
    "refuse_other_kind",
    "refuse_overwrite",
]
