import json
from contextlib import closing

from streamnb.config import Config
from streamnb.transports.files import Reader, ReadOptions
from streamnb.transports.files.fields import Fields

CONFIG = Config.parse({"features": {"memo": "text", "amount": "gaussian"}})
TEXT_CONFIG = Config.parse({"features": {"text": "text"}})


def save(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def runs_of(path, fields, lenient=False, limit=1000, **flags):
    with closing(Reader(path, ReadOptions(**flags), fields)) as reader:
        reader.lenient |= lenient
        yield from reader.runs(limit)


def read(path, config=CONFIG, *, keep_bad_lines=False, **flags):
    """Each record's object, or for a bad row its problem and its bytes."""
    runs = runs_of(path, Fields.of(config), keep_bad_lines, **flags)
    return [
        (run.problems[index], value) if index in run.problems else json.loads(value)
        for run in runs
        for index, value in enumerate(run.values)
    ]


def values(path, *, keep_bad_lines=False, **flags):
    runs = runs_of(path, Fields(), keep_bad_lines, **flags)
    return [value for run in runs for value in run.values]
