"""Files and pipes: one reader for every format, and the worker's source and sink over them."""

from streamnb.transports.files.options import Progress, ReadOptions
from streamnb.transports.files.reader import Reader, read_runs
from streamnb.transports.files.sink import FileSink
from streamnb.transports.files.source import FileSource

__all__ = ["FileSink", "FileSource", "Progress", "ReadOptions", "Reader", "read_runs"]
