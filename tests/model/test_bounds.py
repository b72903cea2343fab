"""Memory stays bounded, and what is removed stays removed."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from streamnb.model.model import Model
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.keys import Keys


def model_of(feature, **section):
    return Model(ModelSpec.parse({"features": {"x": feature}, "model": section}))


def learn(model, values, label="a"):
    """Returns the tick of each."""
    model.learn(model.read([{"x": value} for value in values], {}), [label] * len(values))
    return range(model.classes.clock + 1 - len(values), model.classes.clock + 1)


def count(model, token):
    return model.tables[0].look_up(Keys.of([token])).dense().sum()


@pytest.mark.long
def test_under_an_endless_vocabulary_the_rarest_tokens_go():
    model = model_of({"type": "text", "max_vocabulary": 500})
    table = model.tables[0]
    for batch in range(200):
        learn(model, [f"common t{batch}x{i}" for i in range(200)])
        assert table.sizes[0] == len(table.filled()) <= 500
    assert count(model, b"common") == 40_000
    assert table.pruned[0] == 40_001 - table.sizes[0]
    assert table.totals().sum() == 40_000 + table.sizes[0] - 1
    assert table.vocabulary.size < 10_000


def test_a_category_that_is_really_an_id_is_bounded_by_default():
    model = model_of("categorical")
    for batch in range(30):
        learn(model, [f"{batch}-{i}" for i in range(5_000)])
    assert 90_000 <= model.tables[0].sizes[0] <= 100_000


def test_faded_tokens_are_removed():
    model = model_of("text", half_life=10)
    for batch in range(500):
        learn(model, [f"common t{batch}x{i}" for i in range(10)])
    assert model.tables[0].sizes[0] < 2_000
    assert count(model, b"t0x0") == 0
    assert count(model, b"t499x9") == 1


def test_undoing_takes_nothing_from_a_token_that_was_pruned_and_came_back():
    model = model_of({"type": "text", "max_vocabulary": 2})
    ticks = learn(model, ["rare"])
    learn(model, ["x x x y y y"])
    assert count(model, b"rare") == 0
    learn(model, ["rare " * 5])
    model.unlearn(model.read([{"x": "rare"}], {}), ["a"], ticks)
    assert count(model, b"rare") == 5


def test_undoing_under_forgetting_subtracts_what_is_left():
    model = model_of("text", half_life=2)
    ticks = learn(model, ["both gone"])
    learn(model, ["both", "other"])
    model.unlearn(model.read([{"x": "both gone"}], {}), ["a"], ticks)
    assert abs(count(model, b"both") - 2**-0.5) < 1e-12
    assert model.tables[0].sizes[0] == 2


PEAK = """
import atexit, sys
from streamnb.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.long
def test_with_many_classes_memory_follows_the_counts_that_are_not_zero(streamnb, tmp_path):
    events = (
        {"text": " ".join(f"w{n}x{i}" for i in range(20)), "label": f"c{n % 1_000}"}
        for n in range(10_000)
    )
    (tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    (tmp_path / "streamnb.toml").write_text('features.text = "text"\nmodel.weigh = false')
    commands = ["run --input events.jsonl", "export model.jsonl", "import model.jsonl --replace"]
    for command in (*commands, "inspect"):
        done = subprocess.run([sys.executable, "-c", PEAK, *command.split()], capture_output=True)
        assert done.returncode == 0, done.stderr
        assert int(re.findall(rb"VmHWM:\s*(\d+) kB", done.stderr)[0]) < 500 << 10, command


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.long
def test_200_columns_and_300_classes_fit_in_a_gibibyte(tmp_path):
    rows = np.random.default_rng(0).normal(size=(1_200, 200)).round(3).tolist()
    events = (
        {f"x{i}": x for i, x in enumerate(row)} | {"label": f"c{n % 300}" if n < 600 else None}
        for n, row in enumerate(rows)
    )
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    features = "".join(f'features.x{i} = "gaussian"\n' for i in range(200))
    (tmp_path / "streamnb.toml").write_text(features)
    command = [sys.executable, "-c", PEAK, "run", "--input", "events.jsonl"]
    done = subprocess.run(command, capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert int(re.findall(rb"VmHWM:\s*(\d+) kB", done.stderr)[0]) < 1 << 20
