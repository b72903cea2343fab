import json

from streamnb.config import Config
from streamnb.transports.files import ReadOptions, read_runs

CONFIG = Config.parse({"features": {"memo": "text", "amount": "gaussian"}})
TEXT_CONFIG = Config.parse({"features": {"text": "text"}})


def save(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path, config=CONFIG, *, keep_bad_lines=False, **flags):
    """Each record's object, or for a bad row its problem and its bytes."""
    runs = read_runs(path, ReadOptions(**flags), config, 1000, keep_bad_lines=keep_bad_lines)
    return [
        (run.problems[index], value) if index in run.problems else json.loads(value)
        for run in runs
        for index, value in enumerate(run.values)
    ]


def values(path, *, keep_bad_lines=False, **flags):
    runs = read_runs(path, ReadOptions(**flags), None, 1000, keep_bad_lines=keep_bad_lines)
    return [value for run in runs for value in run.values]
