"""Records a new format version: `python -m tests.formats.record`. Old recordings never change."""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from streamnb.stores.layout import FORMAT
from tests.servers.redis import RedisServer

CONFIG = """\
[model]
calibrate = true
half_life = 200

[features]
memo = {type = "text", ngrams = 2, max_vocabulary = 30}
words = {type = "text", field = "memo", event_model = "bernoulli"}
order = {type = "text", field = "memo", event_model = "positional"}
country = "categorical"
known = "bernoulli"
items = "poisson"
amount = "gaussian"
band = {type = "histogram", field = "amount", edges = [10, 100]}
place = {type = "multivariate_gaussian", fields = ["x", "y"]}

[loss]
approve = {legit = 0, fraud = 10}
block = {legit = 1, fraud = 0}

[feedback]
window = "36500d"
"""
WEIGHED = """\
model.recent = 10
tenants = {field = "country", scoped_ids = false}
features = {memo = "text", country = "categorical", items = "poisson", x = "gaussian"}
feedback.window = "36500d"
"""


def generated(draw, name):
    fraud = draw.random() < 0.4
    words = ["tea", "rent", "café", "礼", "gift", "urgent"]
    return {
        "id": name,
        "memo": " ".join(draw.choices(words[fraud:], k=3)),
        "country": draw.choice(["NZ", "DE", "BR"][fraud:]),
        "known": draw.random() < 0.7 - 0.3 * fraud,
        "items": draw.randrange(3 + fraud),
        "amount": round(draw.lognormvariate(3 + fraud / 2, 1), 2),
        "x": round(draw.gauss(fraud / 2), 2),
        "y": round(draw.gauss(), 2),
        "label": "fraud" if fraud else "legit",
    }


def write_events(folder):
    """What is stored, and a sequel that needs every part of it."""
    draw = random.Random(1)
    labelled = [generated(draw, number) for number in range(60)]
    unlabelled = [generated(draw, f"u{number}") | {"label": None} for number in range(9)]
    stored = [*labelled, *unlabelled[:2], {"id": "u2", "label": "fraud"}]
    stored += [{"id": 3, "label": label, "labeler": label} for label in ("legit", "fraud")]
    feedback = [{"id": "u0", "label": "legit"}, {"id": 1, "retract": True}]
    feedback += [{"id": 3, "label": "legit"}]
    sequel = [*unlabelled[2:5], *feedback, *unlabelled[5:]]
    for name, events in (("stored", stored), ("sequel", sequel)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(e) + "\n" for e in events))


def read_keys(client):
    """Each key as the command that writes it, with its bytes as Latin-1."""
    for key in sorted(client.keys()):
        match client.type(key):
            case b"hash":
                items = [part for row in sorted(client.hgetall(key).items()) for part in row]
                command = [b"HSET", key, *items]
            case b"list":
                command = [b"RPUSH", key, *client.lrange(key, 0, -1)]
            case b"set":
                command = [b"SADD", key, *sorted(client.smembers(key))]
            case _:  # A turn, which expires.
                continue
        yield [part.decode("latin-1") for part in command]


def record(folder, config, scratch, redis):
    def streamnb(*arguments):
        subprocess.run([sys.executable, "-m", "streamnb", *arguments], cwd=folder, check=True)

    (folder / "streamnb.toml").write_text(config)
    write_events(folder)
    streamnb("run", "--input", "stored.jsonl", "--store", "sqlite:///store.sqlite")
    streamnb("export", "snapshot.jsonl", "--store", "sqlite:///store.sqlite")
    streamnb("run", "--input", "stored.jsonl", "--store", redis.url)
    with redis.client() as client:
        commands = "".join(json.dumps(command) + "\n" for command in read_keys(client))
    (folder / "redis.jsonl").write_text(commands)
    copy = f"sqlite:///{shutil.copy(folder / 'store.sqlite', scratch)}"
    streamnb("run", "--input", "sequel.jsonl", "--output", "predictions.jsonl", "--store", copy)


if __name__ == "__main__":
    for name, config in ((f"{FORMAT}", CONFIG), (f"{FORMAT}-weighed", WEIGHED)):
        (target := Path(__file__).with_name(name)).mkdir()
        with tempfile.TemporaryDirectory() as temporary, RedisServer(Path(temporary)) as server:
            record(target, config, temporary, server)
