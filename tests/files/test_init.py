import json
import random
import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.fields.values import canonical
from streamnb.inference import propose, render, sample
from streamnb.transports.files import ReadOptions
from tests.files.support import save


def from_events(folder, events, label="label"):
    path = save(folder, "\n".join(map(json.dumps, events)), "data.jsonl")
    return propose(path, label, ReadOptions())


def parsed(proposal, *, with_loss=False):
    text = render(proposal)
    if with_loss:
        start = text.index("\n# [loss]\n")
        text = text[:start] + re.sub(r"(?m)^# ", "", text[start:])
    return Config.parse(tomllib.loads(text))


COLUMNS = {
    "memo": (lambda r, n: f"payment number {n} for {r.random()}", "text"),
    "评论": (lambda r, n: "".join(r.choices("味道很好送餐太慢", k=9)), "text"),
    "tags": (lambda r, n: r.sample("abcd", 2), "text"),
    "city": (lambda r, n: r.choice(["New York", "Rio de Janeiro"]), "categorical"),
    "zip": (lambda r, n: r.randrange(10_000, 10_030), "categorical"),
    "branch": (lambda r, n: f"{r.randrange(30):03}", "categorical"),
    "stars": (lambda r, n: r.randint(1, 5), "categorical"),
    "paid": (lambda r, n: r.choice([True, "No", None]), "bernoulli"),
    "height": (lambda r, n: r.gauss(170, 9) if n % 3 else "n/a", "gaussian"),
    "weight": (lambda r, n: r.random() if n % 2 else float("nan"), "gaussian"),
    "price": (lambda r, n: r.randrange(100_000, 900_000), "gaussian"),
    "amount": (lambda r, n: r.lognormvariate(3, 2), "histogram"),
    "wild": (lambda r, n: r.random() if n else 1e99, "histogram"),
    "refund": (lambda r, n: 0 if n % 4 else r.random(), "histogram"),
    "source": (lambda r, n: "web", "constant"),
    "note": (lambda r, n: " ", "empty"),
    "email": (lambda r, n: f"user{n}@example.org", "different in every"),
    "account": (lambda r, n: r.randrange(10**10, 10**11), "different in every"),
    "line": (lambda r, n: n + 100, "serial"),
    "sent": (lambda r, n: f"2024-01-{n % 28 + 1:02}T10:00:00Z", "time"),
    "day": (lambda r, n: f"{n % 28 + 1} Jan 2024", "time"),
    "seen": (lambda r, n: 1_700_000_000_000 + r.randrange(10**9), "time"),
    "within_a_day": (lambda r, n: f"2024-01-01T{n % 24:02}:00:00Z", "too little time"),
    "Date": (lambda r, n: 45_000 + r.randrange(300), "time"),
    "DAY": (lambda r, n: 45_000 + r.randrange(30), "time"),
    "discount": (lambda r, n: f"{r.gauss(20, 3):.1f}%", "gaussian"),
    "sales_per_day": (lambda r, n: 45_000 + r.randrange(9_000), "gaussian"),
    "codes": (lambda r, n: [n % 7, 31], "text"),
    "vector": (lambda r, n: [r.random()], "not of words"),
    "labeler": (lambda r, n: r.choice("ab"), "describes the label"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_each_kind_of_column_is_recognised(tmp_path, name):
    make, expected = COLUMNS[name]
    chance = random.Random(1)
    events = [
        {"id": n, name: make(chance, n), "x": chance.random(), "label": chance.choice("ab")}
        for n in range(200)
    ]
    proposal = from_events(tmp_path, events)
    [column] = [c for c in proposal.features + proposal.left_out if c.name == name]
    assert expected in (column.type or column.why)
    assert (name in parsed(proposal).features) == bool(column.type)
    assert (proposal.id, proposal.warnings) == ("id", [])


@pytest.mark.parametrize(
    ("usual", "slip"),
    [("legit", "legit."), ("d'ivoire", "d’ivoire"), ("not spam", "not_spam"), ("ok", '"ok"')],
)
def test_labels_and_values_that_differ_only_in_punctuation_are_pointed_out(tmp_path, usual, slip):
    events = [{"x": [usual, "other"][n % 2], "label": [usual, "b"][n % 3 > 0]} for n in range(60)]
    warnings = from_events(tmp_path, [*events, {"x": slip, "label": slip}]).warnings
    assert [f"{usual!r} and {slip!r} differ" in warning for warning in warnings] == [True, True]


def test_a_small_file_keeps_its_unique_measurements_and_takes_its_serial_as_id(tmp_path):
    rows = [f"{n},{n * 7 % 11 / 10},{n * n % 37 + 20},{'ab'[n % 2]}" for n in range(1, 9)]
    proposal = propose(save(tmp_path, "\n".join(["n,density,age,y", *rows])), "y", ReadOptions())
    assert proposal.id == "n"
    assert [(c.name, c.type) for c in proposal.features] == [
        ("density", "gaussian"),
        ("age", "gaussian"),
    ]


@pytest.mark.parametrize(
    ("cells", "kind", "warning"),
    [
        (["kg", "1.5", "2", "7", "4.25", "3"], "gaussian", "such as 'kg' are not"),
        (["1.5 kg", "2kg", "7kg", "4.25kg", "3kg"], None, "numbers with units or signs"),
    ],
)
def test_numbers_that_are_not_plain_are_pointed_out(tmp_path, cells, kind, warning):
    events = [{"x": cell, "k": "ab"[n % 2], "label": n % 3} for n, cell in enumerate(cells)]
    proposal = from_events(tmp_path, events)
    assert {column.name: column.type for column in proposal.features}.get("x") == kind
    [message] = proposal.warnings
    assert warning in message


def test_nested_fields_get_dotted_names(tmp_path):
    events = [{"user": {"land": "ab"[n % 2]}, "meta": {"y": n % 3}} for n in range(12)]
    config = parsed(from_events(tmp_path, events, "meta.y"))
    assert (config.feature_fields, config.events.label) == (["user.land"], "meta.y")


def test_only_fields_that_give_the_label_away_are_left_out(tmp_path):
    chance = random.Random(2)
    events = [
        {
            "outcome": "refunded" if fraud else chance.choice(["sent", "held"]),
            "score": fraud + chance.random(),
            "telling": fraud + chance.gauss(0, 0.5),
            "usual": chance.choice("ab"),
            "label": fraud,
        }
        for fraud in [False] * 290 + [True] * 10
    ]
    proposal = from_events(tmp_path, events)
    assert [check.fields for check in proposal.checks] == [["outcome"], ["score"], ["label"]]
    assert parsed(proposal).feature_fields == ["telling", "usual"]


def test_a_sorted_file_is_sampled_throughout_and_every_class_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_RECORDS", 50)
    events = [{"x": "a", "label": "early"}] * 1000 + [{"x": "b", "label": "late"}] * 1000
    proposal = from_events(tmp_path, [*events, {"x": "b", "label": "rare"}])
    assert proposal.sampled == 50
    assert proposal.classes == {"early": 1000, "late": 1000, "rare": 1}
    assert [column.type for column in proposal.features] == ["categorical"]


@pytest.mark.parametrize("count", [2, 77])
def test_the_loss_matrix_works_when_uncommented(tmp_path, count):
    names = ["Review", *(f"class {n}" for n in range(1, count))]
    proposal = from_events(tmp_path, [{"x": n, "label": c} for n in "ab" for c in names])
    assert parsed(proposal).loss is None
    config = parsed(proposal, with_loss=True)
    assert config.classes == names
    assert (config.model.is_weighed, config.model.fallback) == (True, "review_by_hand")
    assert len(render(proposal)) < 5_000


names = st.text(st.characters(codec="utf-8") | st.sampled_from('"\\\n\x1b\x7f.#'), min_size=1)


@given(
    st.lists(names.map("f{}".format), min_size=2, max_size=2, unique=True),
    st.lists(names.map("c{}".format), min_size=2, max_size=3, unique_by=canonical),
)
def test_any_names_give_valid_and_printable_toml(tmp_path_factory, fields, classes):
    feature, label = fields
    events = [{feature: x, label: c, f"{feature}\x1b!": 1} for x in "ab" for c in classes]
    proposal = from_events(tmp_path_factory.mktemp("init"), events, label)
    config = parsed(proposal, with_loss=True)
    assert (config.feature_fields, config.events.label) == ([feature], label)
    assert config.classes == [name.strip() for name in classes]
    assert render(proposal).replace("\n", "").isprintable()


def test_unclear_commas_need_their_flag_and_the_config_recalls_it(tmp_path):
    path = save(tmp_path, "x;y\n1,500;a\n2,250;b\n7,125;a\n")
    with pytest.raises(InputError, match=r"column 'x'.*--decimal ,"):
        propose(path, "y", ReadOptions())
    text = render(propose(path, "y", ReadOptions(decimal=",")))
    assert 'x = "gaussian"  # numbers from 1.5 to 7.125' in text
    assert "need: --decimal ," in text


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ("", "y", "no records"),
        ("x,lable\n1,a\n", "label", "the nearest is 'lable'"),
        ('{"x": 1, "lable": "a"}\n', "label", "the nearest is 'lable'"),
        ("x,y\n1,\n", "y", "no record has a label"),
        ("x,y\n1,a\n1,b\n", "y", "'x': it is constant"),
        ("1.5,a\n2,a\n3,a\n4,b\n", "a", "--columns"),
        ("x,y\n" + "".join(f"1,{n}\n" for n in range(1001)), "y", "too many classes"),
    ],
    ids=range(7),
)
def test_a_file_that_gives_no_config_says_why(tmp_path, content, label, message):
    with pytest.raises(InputError, match=message):
        propose(save(tmp_path, content, "data"), label, ReadOptions())
