"""Whatever one tenant alone labels, no other tenant is offered its classes or can detect its words.

Each word and value of the secret tenant has a twin of the same shape, which that tenant never uses.
Another tenant must get the same answers for both, even if it labels both itself.
"""

import json
import re
from random import Random

import pytest

from tests.server.support import Client
from tests.tiers import long

HEADER = "X-Tenant"
SECRET, TWIN = "αβγδεζηθ", "абвгдежз"
_TO_TWIN = str.maketrans(SECRET, TWIN)
COMMON = ["my", "card", "is", "late", "refund", "please"]
SECTIONS = {
    "features": {
        "text": "text",
        "there": {"type": "text", "field": "text", "event_model": "bernoulli"},
        "plan": "categorical",
        "size": "gaussian",
        "age": "gaussian",
    },
    "feedback": {},
    "review": {"actions": ["review"]},
    "output": {"reasons": 50},
    "serve": {"tenant_header": HEADER},
}
TO_REVIEW = {"min_labels": 1_000, "fallback": "review"}
"""Every event goes to the queue, where it is shown with the model's guess."""


def twin(value):
    return json.loads(json.dumps(value, ensure_ascii=False).translate(_TO_TWIN))


def ticket(random, words=(), plan=None):
    text = " ".join([*random.choices(COMMON, k=3), *words])
    numbers = {"size": random.random(), "age": 100 * random.random()}
    return {"text": text, "plan": plan or random.choice(["free", "gold"]), **numbers}


def scores(explained):
    """All the numbers of an explanation, each under its name."""
    found = {"log odds": explained["log_odds"] or 0, **explained["probabilities"]}
    found |= {(one["feature"], twin(one["token"])): one["share"] for one in explained["reasons"]}
    for part in explained["contributions"]:
        name = part.get("feature", part["source"])
        found |= {("share", name): part["share"], ("own", name): part.get("own", 0)}
        found |= {("token", name, twin(t["token"])): t["share"] for t in part.get("tokens", ())}
    return {name: number for name, number in found.items() if abs(number) > 1e-6}


def told(ask, names):
    """Every reply that a tenant gets about these events of its own, and about its mistakes."""
    replies = [ask("/v1/model"), ask("/v1/classes"), ask("/v1/review/labelers")]
    replies += [ask(f"/v1/events/{name}") for name in names]
    replies += [offer := ask("/v1/review/next", {"session": "s", "count": 20})]
    assert sorted(item["id"] for item in offer["items"]) == names
    for item in offer["items"][:1]:
        for label in ("billing", None):
            replies += [ask("/v1/review/label", {"session": "s", "id": item["id"], "label": label})]
    slips = [
        ("/v1/events/hidden-0", None),
        ("/v1/events", {"id": "hidden-0", "retract": True}),
        ("/v1/events", {"text": "a", "size": "big", "label": "hidde"}),
        ("/v1/events", {"text": "a", "label": ["hidde"]}),
        ("/v1/decide", {"nothing": 1}),
        ("/v1/classes/rename", {"old": "privat one", "new": "mine"}),
        ("/v1/review/label", {"session": "s", "id": "hidden-1", "label": "hidde"}),
    ]
    for path, body in slips:
        replies += [json.loads(ask.raw(path, body and json.dumps(body))[1])]
    return replies


@pytest.mark.parametrize(
    ("seed", "model", "tenants"),
    [
        (0, {}, {}),
        (1, {"weigh": False}, {"strength": 3}),
        long(2, {"calibrate": True}, {"min_sharing": 3}),
        long(3, {"half_life": 200, "recent": 20}, {}),
        (4, {}, {"shared": False}),
    ],
)
def test_what_one_tenant_alone_labels_reaches_no_other(start, seed, model, tenants):
    random = Random(seed)
    port = start(**SECTIONS, model=TO_REVIEW | model, tenants={"field": "account"} | tenants).port
    ask = {name: Client(port, {HEADER: name}) for name in ("secret", "acme", "zeta", "more", "new")}
    words = ["".join(random.choices(SECRET, k=5)) for _ in range(6)]
    for turn in range(3):
        for name in random.sample(["secret", "acme", "zeta", "more"], 4):
            is_secret = name == "secret"
            own = ["private one", "private two"] if is_secret else [f"{name}'s"]
            events = [
                ticket(random, random.sample(words, 2 * is_secret), words[n % 6] * is_secret)
                | {"id": f"{'hidden' if is_secret else name}-{10 * turn + n}"}
                | {"label": random.choice(["billing", "cards", *own]), "labeler": f"{name}-ann"}
                for n in range(10)
            ]
            ask[name]("/v1/events", events)
    ask["secret"]("/v1/decide", [ticket(random, words) | {"id": f"hidden-q{n}"} for n in range(3)])
    ask["secret"]("/v1/events", [{"id": "hidden-2", "label": "private three"}])

    names = {name: [f"{name}-q{n}" for n in range(6)] for name in ("acme", "zeta", "new")}
    for name, ids in names.items():
        replies = [ask[name]("/v1/decide", [ticket(random) | {"id": one} for one in ids])]
        replies += told(ask[name], ids)
        text = json.dumps(replies, ensure_ascii=False)
        others = "|".join(f"{other}('s|-)" for other in {"acme", "zeta", "more"} - {name})
        assert not re.search(f"private|secret|[{SECRET}]|{others}", text), (name, text)
        assert name == "new" or f"{name}'s" in text
        assert ("cards" in text) == (name != "new" or tenants.get("shared", True))

    # Under forgetting, the later of two labels weighs a little more, so they are no twins.
    if "half_life" not in model:
        guess = ticket(random, words[:2], words[0]) | {"label": "cards"}
        ask["acme"]("/v1/events", [guess, twin(guess)])
    probes = [ticket(random, random.sample(words, n % 3 + 1), words[n]) for n in range(6)]
    for name in (*names, "secret"):
        if name in ("zeta", "new") and "half_life" not in model:  # Two have used those by now.
            probes = [ticket(random, words[2 + n :], words[2 + n]) for n in range(4)]
        ours, twins = (ask[name]("/v1/explain", some) for some in (probes, twin(probes)))
        expected = [pytest.approx(scores(one), abs=1e-5) for one in twins]
        assert (list(map(scores, ours)) == expected) == (name != "secret"), name
        assert ("private" in json.dumps(ours)) == (name == "secret")
