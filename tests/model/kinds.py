"""Every feature type and event model, with a way to make values for it."""

WORDS = ["red", "green", "Blue", "好", "吃", "straße", "7", "a_b", "!"]


def text(random):
    return " ".join(random.choices(WORDS, k=random.randint(1, 6)))


def number(random):
    return random.choice([0.1, 1, 300, -7]) * random.random() + 10


KINDS = {
    "text": ("text", text),
    "bigrams": ({"type": "text", "ngrams": 2, "tokenizer": "symbols", "unseen": "smooth"}, text),
    "binary": ({"type": "text", "event_model": "binary", "m": 3, "p": {"red": 0.4}}, text),
    "absences": ({"type": "text", "event_model": "bernoulli"}, text),
    "positional": ({"type": "text", "event_model": "positional"}, text),
    "categorical": ("categorical", lambda random: random.choice([*WORDS, 1, True])),
    "m-estimate": (
        {"type": "categorical", "m": 2, "p": {"red": 0.5, "never": 0.1}},
        lambda random: random.choice(WORDS),
    ),
    "bernoulli": ("bernoulli", lambda random: random.choice([True, "no", 1, "FALSE"])),
    "gaussian": ("gaussian", number),
    "sample": ({"type": "gaussian", "variance": "sample"}, lambda random: 1e9 + random.random()),
    "poisson": ("poisson", lambda random: random.choice([0, 0, 1, 3, 400])),
    "histogram": ({"type": "histogram", "edges": [10, 11, 50]}, number),
    "multivariate": ({"type": "multivariate_gaussian", "fields": ["x", "y"]}, number),
    "time": (
        {"type": "time", "zone": "Asia/Kolkata"},
        lambda random: 1.7e9 + 3e4 * random.random(),
    ),
    "vector": ("vector", lambda random: [random.gauss(0.3, 1) for _ in range(5)]),
    "likelihood": ("likelihood", lambda random: {name: -random.random() for name in "abc"}),
}


def events_of(kind, random, count, labels="abc"):
    """Labelled events with ids, whose fields x and y are sometimes missing."""
    make = KINDS[kind][1]
    return [
        {
            "id": f"e{random.getrandbits(48)}",
            "x": make(random) if random.random() < 0.9 else None,
            "y": make(random),
            "k": random.choice("uvw"),
            "label": random.choice(labels),
        }
        for _ in range(count)
    ]


def features_of(kind):
    return {"x": KINDS[kind][0], "k": "categorical"}


def unlabelled(events):
    return [{key: event[key] for key in event if key != "label"} for event in events]
