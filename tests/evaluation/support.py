import json
from pathlib import Path
from random import Random

LOSS = {
    "pass": {"a": 0, "b": 4, "c": {"field": "amount", "plus": 1}},
    "stop": {"a": 2, "b": 0, "c": 0},
}
HOSTILE = ["</title><script>alert(1)</script>", '"><img src=x>', "[red]\x1b[2J{{ 7*7 }}"]


def stream(count, seed=0, labels="abc"):
    """Labelled events whose words lean toward their class."""
    random = Random(seed)
    return [
        {
            "text": " ".join(f"w{labels.index(label) + random.randint(0, 3)}" for _ in range(4)),
            "amount": random.randint(0, 9),
            "label": label,
        }
        for label in random.choices(labels, k=count)
    ]


def write(path, events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    Path(path).write_text("".join(f"{line}\n" for line in lines))
    return Path(path)


def write_config(path="streamnb.toml", **sections):
    def inline(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{" + ", ".join(f"{json.dumps(k)} = {inline(v)}" for k, v in value.items()) + "}"

    sections = {"features": {"text": "text"}} | sections
    return write(path, (f"{name} = {inline(table)}" for name, table in sections.items()))
