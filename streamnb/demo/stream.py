"""Generated payments and their late labels. Every so often the fraudsters change their ways."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, count, islice, product
from random import Random
from typing import Any

import msgspec

ERA = 3_500
"""Payments from one drift to the next."""
DELAYS = range(20, 200)
"""How many payments pass before a label comes."""

_FRAUD_SHARE = 0.3
_SYLLABLES = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
_COUNTRIES = ["GB", "DE", "FR", "US", "BR", "IN", "JP", "NG"]
_DEVICES = ["phone", "laptop", "tablet", None]
_WORDS = 400
_ZIPF = list(accumulate(1 / (rank + 20) for rank in range(_WORDS)))

Record = dict[str, Any]


class _Habits:
    """How one class pays."""

    def __init__(self, random: Random, words: list[str]) -> None:
        self.words = random.sample(words, _WORDS)
        self.countries = [random.uniform(1, 4) for _ in _COUNTRIES]
        self.devices = [random.uniform(1, 4) for _ in _DEVICES]
        self.log_amount = random.uniform(3.3, 4.3)

    def payment(self, random: Random, others: "_Habits") -> Record:
        sources = (others if random.random() < 0.2 else self for _ in range(random.randint(4, 9)))
        return {
            "memo": " ".join(random.choices(s.words, cum_weights=_ZIPF)[0] for s in sources),
            "country": random.choices(_COUNTRIES, self.countries)[0],
            "device": random.choices(_DEVICES, self.devices)[0],
            "amount": round(random.lognormvariate(self.log_amount, 1), 2),
        }


def records(limit: int | None, id_prefix: str = "p") -> Iterator[Record]:
    """The stream, which is the same every time, and endless without a limit."""
    return islice(_endless(id_prefix), limit)


def _endless(id_prefix: str) -> Iterator[Record]:
    random = Random(1)
    legit, fraud = (_Habits(random, _new_words(random)) for _ in range(2))
    due: defaultdict[int, list[Record]] = defaultdict(list)
    for number in count():
        if number and number % ERA == 0:
            legit, fraud = _drift(random, legit)
        is_fraud = random.random() < _FRAUD_SHARE
        payment = fraud.payment(random, legit) if is_fraud else legit.payment(random, fraud)
        if random.random() < 0.001:
            payment["amount"] = "lots"  # A dead letter, whose label will never find its event.
        name = f"{id_prefix}{number}"
        yield {"id": name, **payment}
        when = number
        for statement in _statements(random, is_fraud=is_fraud):
            when += random.choice(DELAYS)
            due[when].append({"id": name, **statement, "labeler": "generated"})
        yield from due.pop(number, ())


def paced(stream: Iterator[Record], rate: int) -> Iterator[list[bytes]]:
    """Batches of JSON, at `rate` records a second; 0 is as fast as they are taken."""
    size = max(min(rate // 10, 100), 1) if rate else 100
    due = time.monotonic()
    while batch := list(map(msgspec.json.encode, islice(stream, size))):
        yield batch
        if rate:
            # Time lost to a slow reader is not made up in a burst.
            due = max(due + len(batch) / rate, time.monotonic())
            time.sleep(max(due - time.monotonic(), 0))


def _new_words(random: Random) -> list[str]:
    return ["".join(random.choices(_SYLLABLES, k=3)) for _ in range(_WORDS)]


def _drift(random: Random, legit: _Habits) -> tuple[_Habits, _Habits]:
    """Fraud takes up some of the customers' words, and coins others. The customers move on too."""
    stolen = _WORDS // 3
    return (
        _Habits(random, legit.words[stolen:] + _new_words(random)[:stolen]),
        _Habits(random, legit.words[:stolen] + _new_words(random)[stolen:]),
    )


def _statements(random: Random, *, is_fraud: bool) -> list[Record]:
    """Mostly the truth; now and then a slip that is corrected, or a label that is withdrawn."""
    truth, slip = ("fraud", "legit") if is_fraud else ("legit", "fraud")
    lot = random.random()
    if lot < 0.005:
        return [{"label": slip}, {"label": truth}]
    if lot < 0.007:
        return [{"label": slip}, {"retract": True}]
    return [{"label": truth}]
