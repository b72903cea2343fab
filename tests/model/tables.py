"""Generated tables of the kinds that counts find hardest."""

import numpy as np
from sklearn.datasets import make_circles, make_moons


def _events(numbers, truths):
    names = [f"x{place}" for place in range(numbers.shape[1])]
    rows = zip(numbers.tolist(), truths.astype(int).tolist(), strict=True)
    return [dict(zip(names, row, strict=True), label="abc"[truth]) for row, truth in rows]


def curved(name, count=3_000, seed=0):
    """A few numbers, with a curved boundary between the classes."""
    random = np.random.default_rng(seed)
    x, flipped = random.uniform(-1, 1, (count, 3)), random.random(count) < 0.03
    if name == "moons":
        return _events(*make_moons(count, noise=0.2, random_state=seed))
    if name == "rings far from zero":
        numbers, truths = make_circles(count, noise=0.12, factor=0.6, random_state=seed)
        return _events(numbers * 10 + [290, 1_010], truths)
    if name == "exclusive or":
        return _events(x * 5 + 7, (x[:, 0] * x[:, 1] > 0) ^ flipped)
    if name == "wave":
        return _events((x + 1) / 2, (x[:, 1] > 0.7 * np.sin(5 * x[:, 0])) ^ flipped)
    raise ValueError(name)


def weak(numbers=50, count=500, correlation=0.0, seed=0):
    """Many numbers that each tell little, with few labels."""
    random = np.random.default_rng(seed)
    shared = random.normal(size=(count, 1)) * np.sqrt(correlation)
    x = shared + random.normal(size=(count, numbers)) * np.sqrt(1 - correlation)
    logits = x @ random.normal(size=numbers) * 2.5 / np.sqrt(numbers)
    return _events(x, random.logistic(size=count) < logits)


GENERATED = {
    **{n: lambda n=n: curved(n) for n in ("moons", "rings far from zero", "exclusive or", "wave")},
    "50 weak numbers": weak,
    "200 weak numbers": lambda: weak(200, 1_000),
    "30 weak, correlated numbers": lambda: weak(30, 1_000, 0.5),
}
