"""Exports as other programs write them, through `init`, `evaluate` and `run` alike."""

import gzip
import json
import tomllib
import uuid
from pathlib import Path
from random import Random

import pytest

from streamnb.errors import InputError
from streamnb.fields.values import number
from streamnb.inference import propose
from streamnb.transports.files import ReadOptions
from tests.files.support import TEXT_CONFIG, read, save


@pytest.fixture
def journey(streamnb, tmp_path):
    """Gives the config that `init` writes, once `evaluate` and `run` have taken every row."""

    def go(rows, *flags):
        file = save(tmp_path, "\n".join(rows))
        config = streamnb("init", file, *flags).out
        Path("streamnb.toml").write_text(config)
        assert (
            json.loads(streamnb("evaluate", file, "--json", *flags).out)["events"] == len(rows) - 1
        )
        assert f"{len(rows) - 1} learned" in streamnb("run", "--input", file, *flags).err
        return config

    return go


def table(header, make, rows=60):
    chance = Random(3)
    return [header, *(f"{make(chance, n)},{chance.choice('ab')}" for n in range(rows))]


def proposal(folder, rows, label="label"):
    return propose(save(folder, "\n".join(rows)), label, ReadOptions())


def test_repeated_columns_are_one_list(journey, tmp_path):
    rows = table(
        "Summary,Labels,Labels,label", lambda r, n: f"fix bug {n},ui,{r.choice(['', 'db'])}"
    )
    assert tomllib.loads(journey(rows))["features"] == {"Summary": "text", "Labels": "text"}
    path = save(tmp_path, "text,text,text\nui,,db\n")
    assert read(path, TEXT_CONFIG) == [{"text": ["ui", "db"]}]


@pytest.mark.parametrize(
    ("cell", "decimal", "amount"),
    [
        ("$67,349", None, 67349),
        ("(26.84)", None, -26.84),
        ("$(1,026.84)", None, -1026.84),
        ("-£5", None, -5),
        ("US$ -5.50", None, -5.5),
        ("₹12,34,567", None, 1234567),
        ("26.84-", None, -26.84),
        ("-2.618,58 €", ",", -2618.58),
        ("2\u202f618,58\xa0€", ",", 2618.58),
        ("R$ 1,234", ",", 1.234),
        ("(€1,234)", ".", -1234),
    ],
)
def test_amounts(tmp_path, cell, decimal, amount):
    path = save(tmp_path, f'memo,amount\na,"{cell}"\n')
    assert number(read(path, decimal=decimal)[0]["amount"]) == amount
    if decimal is None:
        assert number(cell) == amount  # As in JSON, and on Kafka.


@pytest.mark.parametrize("cell", ["2.618 €", "€1,234", "R$ 1.234", "R$ 1,234", "$ 1.234"])
def test_an_amount_that_may_be_read_two_ways_names_the_flag(tmp_path, cell):
    with pytest.raises(InputError, match="--decimal"):
        read(save(tmp_path, f'memo,amount\na,"{cell}"\n'))
    with pytest.raises(InputError, match="expected a number"):
        number(cell)


@pytest.mark.parametrize(
    "text", ["(5", "-(5)", "5-3", "--5", "$", "5 kg", "$1,23", "CAD-12", "RS4"]
)
def test_what_only_looks_like_an_amount_is_no_number(text):
    with pytest.raises(InputError, match="expected a number"):
        number(text)


def test_amounts_that_give_the_label_away_are_seen_to(journey):
    rows = [f'"${n % 2 * 50_000 + n * 37 % 900 + 1_000:,}",{"ab"[n % 2]}' for n in range(60)]
    config = journey(["claim,label", *rows])
    assert "'claim' gives the label away" in config
    assert tomllib.loads(config)["features"] == {"claim": "gaussian"}


@pytest.mark.parametrize("blank", ["NULL", "#N/A", "None", r"\N", "#DIV/0!"])
def test_a_marker_among_numbers_is_missing(journey, blank):
    rows = table("x,label", lambda r, n: blank if n % 3 == 0 else r.gauss(9, 1))
    assert tomllib.loads(journey(rows))["features"] == {"x": "gaussian"}


def test_quotes_inside_a_quoted_cell_concern_only_their_row(tmp_path):
    rows = ['"paid for "garden work"; ref 7","-20.00",a', '"a "b", "c" d","1",a', '"tea","3",b']
    first, unclear, last = read(save(tmp_path, "\n".join(["memo,amount,label", *rows, ""])))
    assert first == {"memo": 'paid for "garden work"; ref 7', "amount": "-20.00", "label": "a"}
    assert (unclear[0][:24], last["memo"]) == ("line 3: a quote is stray", "tea")


def test_single_quotes_have_a_flag_which_each_message_names(journey, tmp_path):
    path = save(tmp_path, "text,label\n'one, two',a\n'it''s',b\n'don't, ok',b\n")
    assert "--quotes single" in read(path, TEXT_CONFIG)[0][0]
    texts = [event["text"] for event in read(path, TEXT_CONFIG, quotes="single")]
    assert texts == ["one, two", "it's", "don't, ok"]
    with pytest.raises(InputError, match="--quotes single"):
        read(save(tmp_path, "'text','label'\n'a','b'\n"), TEXT_CONFIG)
    journey(table("'text','label'", lambda r, n: f"'tea, cake {n}'"), "--quotes", "single")


@pytest.mark.parametrize(
    ("name", "make", "is_id"),
    [
        ("sender", lambda r, n: f"{r.getrandbits(30):x}@example.org", False),
        ("sender_id", lambda r, n: r.getrandbits(30), False),
        ("plate", lambda r, n: f"K{r.getrandbits(24)}X", False),
        ("message_id", lambda r, n: r.getrandbits(30), True),
        ("ref", lambda r, n: uuid.UUID(int=r.getrandbits(128)), True),
        ("ticket", lambda r, n: f"OPS-{3 * n + 7}", True),
    ],
)
def test_being_unique_does_not_make_an_id(tmp_path, name, make, is_id):
    rows = table(f"{name},subject,label", lambda r, n: f"{make(r, n)},about item {n}")
    assert proposal(tmp_path, rows).id == (name if is_id else None)


@pytest.mark.parametrize("scheme", ["https://", ""])
def test_links_are_text(journey, scheme):
    def link(chance, n):
        return f"{scheme}s{n}.{chance.choice(['com', 'biz'])}/{chance.choice(['login', 'news'])}"

    assert tomllib.loads(journey(table("url,label", link)))["features"] == {"url": "text"}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("count", [3, 40_000])
def test_a_document_that_holds_the_records_is_named(streamnb, tmp_path, indent, count):
    records = [{"text": "lunch at noon", "label": "ham"}] * count
    document = {"meta": {"page": 1}, "result": {"my rows": records}}
    file = save(tmp_path, json.dumps(document, indent=indent), "data.json")
    Path("streamnb.toml").write_text('features.text = "text"')
    for command in (["init"], ["evaluate"], ["run", "--input"]):
        said = streamnb(*command, file, status=1).err
        assert "one JSON document" in said
        assert """jq -c '.result."my rows"[]'""" in said


def test_a_frame_saved_by_column_is_named_and_a_lone_event_with_a_list_is_read(tmp_path):
    with pytest.raises(InputError, match='orient="records"'):
        read(save(tmp_path, '{"text":{"0":"a"},"label":{"0":"b"}}', "data.json"), TEXT_CONFIG)
    event = {"items": [{"sku": 1}], "text": "a"}
    assert read(save(tmp_path, json.dumps(event), "data.json"), TEXT_CONFIG) == [event]


@pytest.mark.parametrize("label", ["a", "b"])
@pytest.mark.parametrize("cells", ["0,0,{n}.5", "red,x{n},red", "see you at {n}"])
def test_a_table_without_a_header_is_told_to_name_its_columns(tmp_path, cells, label):
    rows = [f"{cells.format(n=n)},{'ab'[n % 2]}" for n in range(20)]
    with pytest.raises(InputError, match="--columns") as refusal:
        proposal(tmp_path, rows, label)
    assert "--skip-rows" not in str(refusal.value)


def test_a_column_can_earn_a_warning_and_a_check(tmp_path):
    rows = [f"{['paid', 'held'][n % 2]},{'ab'[n % 2]}" for n in range(60)]
    found = proposal(tmp_path, ["state,label", *rows, "paid.,a"])
    assert "look alike" in found.warnings[0]
    assert "gives the label away" in found.checks[0].message


@pytest.mark.parametrize(
    ("header", "row", "is_known"),
    [
        ("label,text,n", "{label},{text},{n}", True),
        ("n,note,text,label", "{n}.0,seen,{text},{label}", True),
        ("n,text,label", "{n},new {text},{label}{n}", False),
    ],
)
def test_a_table_saved_again_with_other_columns_is_not_learned_again(
    streamnb, tmp_path, header, row, is_known
):
    def saved(header, row):
        cells = [{"n": n, "text": f"mail {n}", "label": "ab"[n % 3 > 0]} for n in range(30)]
        return save(tmp_path, "\n".join([header, *map(row.format_map, cells)]))

    Path("streamnb.toml").write_text('features.text = "text"')
    streamnb("run", "--input", saved("n,text,label", "{n},{text},{label}"))
    said = streamnb("run", "--input", saved(header, row)).err
    assert f"at version {30 if is_known else 60}." in said


@pytest.mark.parametrize(
    "command",
    [
        ["export"],
        ["evaluate", "data.csv", "--report"],
        *(["run", "--input", "data.csv", flag] for flag in ("--output", "--rejects", "--review")),
    ],
)
@pytest.mark.parametrize("name", ["out.csv", "out.gz"])
def test_a_command_replaces_only_a_file_of_its_own_kind(streamnb, tmp_path, command, name):
    Path("streamnb.toml").write_text('features.text = "text"\nreview.audit_share = 1')
    streamnb("run", "--input", save(tmp_path, "text,label\ntea,a\nwin,b\ntea,\n1,2,3\n"))
    for _ in range(2):
        streamnb(*command, name)
    for precious in (b"id,text\n1,mine\n", gzip.compress(b'{"id": 1}')):
        Path(name).write_bytes(precious)
        assert "exists and is not" in streamnb(*command, name, status=2).err
        assert Path(name).read_bytes() == precious


def test_an_output_that_has_been_given_labels_is_kept(streamnb, tmp_path):
    Path("streamnb.toml").write_text('features.text = "text"\nreview.audit_share = 1')
    run = ("run", "--input", save(tmp_path, "text\ntea\n"), "--review", "review.csv")
    streamnb(*run)
    header, row = Path("review.csv").read_text().splitlines()
    Path("review.csv").write_text(f"{header},label\n{row},ham\n")
    assert "exists and is not a file of reviews" in streamnb(*run, status=2).err
