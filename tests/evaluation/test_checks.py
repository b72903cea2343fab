"""Flawed exports, from `init` to what new events get; and sound ones, which draw no check."""

import csv
import json
import math
import sys
import tomllib
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

import numpy as np
import pytest
from sklearn import metrics

from streamnb import Classifier
from streamnb.inference import sample
from streamnb.inference.proposal import propose
from streamnb.transports.files import ReadOptions
from tests.evaluation.support import stream, write, write_config
from tests.evaluation.test_evaluate import Page

WORDS = [a + b + c for a in "bdfgklmnprst" for b in "aeiou" for c in "bdfgklmnprst"]


def tickets(count, seed=0, labels=("keep", "leave")):
    """Texts of twelve words, each of which leans a little to one class."""
    chance = Random(seed)
    own = {label: WORDS + WORDS[n :: len(labels)] for n, label in enumerate(labels)}
    return [
        {"text": " ".join(chance.choices(own[label], k=12)), "label": label}
        for label in chance.choices(labels, k=count)
    ]


def loans(count, seed=0, share=0.3, gap=1.0):
    chance = Random(seed)
    return [
        {name: round(chance.gauss(gap * bad / 2, 1), 2) for name in "wxyz"}
        | {"label": "bad" if bad else "good"}
        for bad in (chance.random() < share for _ in range(count))
    ]


def in_pages(rows, size):
    pages = (rows[at : at + size] for at in range(0, len(rows), size))
    return [row for page in pages for row in sorted(page, key=lambda row: row["label"])]


def timed(rows):
    times = (datetime(2025, 1, 1) + timedelta(minutes=37 * n) for n in range(len(rows)))
    return [row | {"at": at.isoformat()} for row, at in zip(rows, times, strict=True)]


def table(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def kinds(scores):
    return [check["kind"] for check in scores["checks"]]


@pytest.fixture
def proposed(tmp_path):
    return lambda rows: propose(table(tmp_path / "old.csv", rows), "label", ReadOptions())


@pytest.fixture
def tried(streamnb):
    """What `init` says of a file, and then what `evaluate` finds with that config."""

    def call(rows, *flags):
        said = streamnb("init", table("old.csv", rows), "--label", "label")
        Path("streamnb.toml").write_text(said.out)
        return said, json.loads(streamnb("evaluate", "old.csv", "--json", *flags).out)

    return call


def accuracy_on(streamnb, new):
    flags = "--test", table("new.csv", new), "--json"
    return json.loads(streamnb("evaluate", "old.csv", *flags).out)["accuracy"]


def test_a_grouped_file_gets_the_figure_of_its_rows_shuffled(tried):
    fair = tried(rows := tickets(1_000))[1]
    said, scores = tried(in_pages(rows, 250), "--report", "page.html")
    assert (kinds(fair), kinds(scores)) == ([], ["sorted"])
    assert scores["checks"][0]["fields"] == ["label"]
    assert scores["accuracy"] == pytest.approx(fair["accuracy"], abs=0.04)
    assert "Check (sorted)" in said.err
    text = Page("page.html").text
    assert text.index(scores["checks"][0]["message"]) < text.index("tried next")


def test_a_grouped_pipe_is_shuffled_as_its_file_is(streamnb, monkeypatch):
    write_config()
    file = write("events.jsonl", in_pages(stream(300), 300))
    named = json.loads(streamnb("evaluate", file, "--json").out)
    with file.open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert json.loads(streamnb("evaluate", "-", "--json").out) == named


@pytest.mark.parametrize(
    "rows",
    [
        in_pages(tickets(900), 900)[::-1],
        in_pages(tickets(900), 100),
        in_pages(tickets(900, labels="abcdefgh"), 300),
        in_pages(loans(900, share=0.12), 450),
        in_pages(timed(tickets(900)), 900),
        tickets(600) + in_pages(tickets(300, seed=1), 300),
    ],
    ids=["reversed", "pages", "many classes", "uneven", "two exports with times", "in part"],
)
def test_sorting_is_not_taken_for_drift(proposed, rows):
    proposal = proposed(rows)
    assert ([check.kind for check in proposal.checks], proposal.drifts) == (["sorted"], False)


@pytest.mark.parametrize(
    ("label", "other"), [("sentiment", "n"), ("delivery_time", "n"), ("label", "candidate_id")]
)
def test_a_name_that_only_looks_like_a_time_does_not_vouch_for_sorting(tmp_path, label, other):
    rows = enumerate(in_pages(tickets(500, labels="12345"), 500))
    file = table(
        tmp_path / "old.csv", [{other: n, "text": r["text"], label: r["label"]} for n, r in rows]
    )
    assert [check.kind for check in propose(file, label, ReadOptions()).checks] == ["sorted"]


@pytest.mark.parametrize("labels", ["ab", "abcdefgh"])
def test_short_sorted_pages_are_shuffled_only_for_a_model_that_forgets(tried, streamnb, labels):
    said, scores = tried(in_pages(tickets(600, labels=labels), 40))
    assert "recent" not in said.out + said.err + scores["next_step"]
    assert kinds(scores) == []
    write_config(model={"weigh": False, "half_life": 20})
    assert kinds(json.loads(streamnb("evaluate", "old.csv", "--json").out)) == ["sorted"]


def test_nor_is_sorting_by_a_field_that_goes_with_the_label(proposed):
    chance = Random(0)
    leanings = {name: chance.choice([0.15, 0.85]) for name in WORDS[::24]}
    rows = [
        {"shop": name, "label": chance.random() < leanings[name]}
        for name in sorted(chance.choices(list(leanings), k=900))
    ]
    proposal = proposed(rows)
    assert ([check.fields for check in proposal.checks], proposal.drifts) == ([["shop"]], False)


@pytest.mark.parametrize("stays", [0.7, 0.97])
def test_a_stream_whose_labels_come_in_runs_drifts(proposed, stays):
    chance, rows, label = Random(0), tickets(2_000), False
    for row in rows:
        row["label"] = label = label != (chance.random() > stays)
    proposal = proposed(rows)
    assert (proposal.checks, proposal.drifts) == ([], True)


def test_a_time_column_vouches_for_long_runs(proposed):
    proposal = proposed(timed(in_pages(tickets(900), 150)))
    assert (proposal.checks, proposal.drifts) == ([], True)


@pytest.mark.parametrize("flags", [[], ["--folds", 3]], ids=str)
def test_repeated_rows_do_not_flatter(tried, streamnb, flags):
    said, scores = tried(rows := Random(0).choices(tickets(400), k=1_200), *flags)
    assert kinds(scores) == ["duplicates"]
    assert "Check (duplicates)" in said.err
    assert scores["events"] == len({row["text"] for row in rows})
    assert scores["events"] + scores["repeats"]["events"] == 1_200
    assert scores["accuracy"] <= accuracy_on(streamnb, tickets(800, seed=1)) + 0.05


def test_a_test_file_of_learned_rows_tells_nothing(tried):
    scores = tried(tickets(300), "--test", "old.csv")[1]
    assert kinds(scores) == ["duplicates"]
    assert scores["verdict"].startswith("It cannot tell")


@pytest.mark.parametrize(
    "copied",
    [
        lambda r: [row for row in tickets(300) for _ in range(3)],
        lambda r: (
            [row | {"text": row["text"].upper() + "!"} for row in tickets(300)] + tickets(300)
        ),
        lambda r: [row | {"text": f"{row['text']} #{r.random()}"} for row in tickets(300) * 2],
        lambda r: timed(loans(300) * 2),
        lambda r: r.sample(loans(600) + [x for x in loans(100) if x["label"] == "bad"] * 7, 700),
    ],
    ids=["adjacent", "case", "references", "other times", "oversampled"],
)
def test_copies_are_not_taken_for_a_leak_or_drift_or_codes(proposed, copied):
    proposal = proposed(copied(Random(0)))
    assert ([check.kind for check in proposal.checks], proposal.drifts) == (["duplicates"], False)
    assert "categorical" not in {column.type for column in proposal.features}


def test_the_copies_in_a_file_longer_than_the_sample_are_all_counted(proposed, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_RECORDS", 300)
    [check] = proposed(tickets(1_500) * 2).checks
    assert check.message.startswith("1,500 of 3,000 rows repeat")


def test_copies_with_a_word_dropped_are_scored_apart_and_a_long_footer_makes_none(tried):
    chance, rows = Random(0), []
    for row in tickets(300) * 3:
        words = f"{row['text']} {row['text'][::-1]}".split()
        del words[chance.randrange(len(words))]
        rows.append(row | {"text": " ".join(words)})
    summary = tried(rows)[1]
    assert (kinds(summary), summary["events"]) == (["duplicates"], 300)
    footer = " ".join(WORDS[:60])
    signed = [row | {"text": f"{row['text']} {footer}"} for row in tickets(600)]
    assert kinds(tried(signed)[1]) == []


def test_rows_that_repeat_by_chance_are_no_copies(tried):
    rows = [{k: v if k == "label" else round(v) for k, v in row.items()} for row in loans(900)]
    assert kinds(tried(rows)[1]) == []


@pytest.mark.parametrize(
    ("filled", "blank", "share"),
    [
        (lambda r: f"desk {r.randrange(9)}", "", 1),
        (lambda r: f"desk {r.randrange(9)}", "N/A", 0.5),
        (lambda r: f"agent{r.randrange(99)}", "nobody", 0.8),
        (lambda r: round(r.uniform(1, 500), 2), 0, 1),
        (lambda r: r.randrange(90), -1, 0.8),
        (lambda r: f"2025-03-{r.randint(10, 28)}T{r.randint(10, 23)}:00", "", 1),
        (lambda r: " ".join(r.sample(WORDS, 9)), "", 1),
        (lambda r: "yes", "no", 1),
    ],
)
def test_a_column_that_is_filled_in_afterwards_is_left_out(proposed, filled, blank, share):
    chance = Random(0)
    rows = [
        row | {"after": filled(chance) if is_filled else blank}
        for row in loans(400)
        for is_filled in [row["label"] == "bad" and chance.random() < share]
    ]
    proposal = proposed(rows)
    assert [(check.kind, check.fields) for check in proposal.checks] == [("leak", ["after"])]
    assert [column.name for column in proposal.features] == list("wxyz")


def test_so_is_one_that_the_class_decides(proposed):
    rows = [row | {"team": "xy"[row["label"] > "c"]} for row in tickets(400, labels="abcdef")]
    assert [check.fields for check in proposed(rows).checks] == [["team"]]


def test_a_leak_is_a_comment_and_spoils_the_verdict_if_it_is_put_back(tried, streamnb):
    rows = [
        row | {"desk": "pq"[n % 2] * (row["label"] == "bad")} for n, row in enumerate(loans(400))
    ]
    said, scores = tried(rows)
    assert kinds(scores) == []
    assert "# Left out 'desk': it gives the label away" in said.out
    Path("streamnb.toml").write_text(said.out.replace("# desk =", "desk ="))
    scores = json.loads(streamnb("evaluate", "old.csv", "--json").out)
    assert kinds(scores) == ["leak"]
    assert scores["verdict"].startswith("Do not rely")
    assert "'desk'" in scores["next_step"]


@pytest.mark.parametrize(
    ("stamp", "named"),
    [
        (lambda r, t, c: f"{t} [Routed to queue Q{c:d}x]", "[Routed to queue Q1x]"),
        (lambda r, t, c: "***SPAM*** " * c + t, "***SPAM***"),
        (lambda r, t, c: t + " escalated" * (c and r.random() < 0.6), "escalated"),
        (lambda r, t, c: t.replace(" ", " zeta " if c else " omega ", 1), "zeta"),
        (lambda r, t, c: f"{t} [desk D{r.randrange(8) + 8 * c}]", "'D"),
        (lambda r, t, c: f"{t} [queue Q{c == (r.random() < 0.92):d}]", "Q1"),
        (lambda r, t, c: t + ("已转客服" if c else "已归档"), "已转客服"),
    ],
)
def test_tokens_that_give_the_label_away_are_named(proposed, stamp, named):
    chance = Random(0)
    rows = [
        row | {"text": stamp(chance, row["text"], row["label"] == "leave")} for row in tickets(500)
    ]
    [check] = (proposal := proposed(rows)).checks
    assert (check.kind, check.fields) == ("leak", ["text"])
    assert named in check.message
    assert [column.name for column in proposal.features] == ["text"]


def test_strong_honest_features_are_no_leaks(proposed):
    chance, rows = Random(0), tickets(900)
    keywords = {"keep": ["thanks", "great", "renew"], "leave": ["cancel", "refund", "awful"]}
    for row in rows:
        words, leaves = row["text"].split() + chance.sample(keywords[row["label"]], 2), row["label"]
        row["text"] = " ".join(chance.sample(words, len(words)))
        row["score"] = round(chance.gauss(3 * (leaves == "leave")), 2)
        row["plan"] = chance.choice(
            "ab" if (leaves == "leave") == (chance.random() < 0.93) else "cd"
        )
        row["phone"] = chance.choice("pq") * (chance.random() < (0.7 if leaves == "keep" else 0.3))
    assert proposed(rows).checks == []


@pytest.mark.parametrize(
    "mailed",
    [
        lambda text, other: f"{text}\n\nOn Monday, Support wrote:\n> {other}",
        lambda text, other: f"=?UTF-8?Q?{text.replace(' ', '_')}?=",
    ],
    ids=["quoted", "mime"],
)
def test_mail_is_cleaned(tried, mailed):
    rows, others = tickets(200), tickets(200, seed=1)
    plain = tried(rows)[1]
    pairs = zip(rows, others, strict=True)
    said, scores = tried([row | {"text": mailed(row["text"], x["text"])} for row, x in pairs])
    assert tomllib.loads(said.out)["features"]["text"] == {"type": "text", "clean": "email"}
    assert scores["log_loss"] == pytest.approx(plain["log_loss"])


@pytest.mark.parametrize(
    ("values", "goes_by_size"),
    [
        (Random(0).sample(range(10_000, 99_999), 100), False),
        (Random(0).sample(range(4_000, 8_000), 15), False),
        (range(1, 61), False),
        (Random(0).sample(range(1_000, 9_999), 60), True),
        (range(1_950, 2_020), True),
        (range(20_000, 99_000, 1_000), True),
    ],
    ids=["postcodes", "merchants", "districts", "prices", "years", "salaries"],
)
def test_codes_are_told_from_numbers_by_their_values(proposed, values, goes_by_size):
    chance, values = Random(1), sorted(values)
    shares = [(n + 0.5) / len(values) for n in range(len(values))]
    shares = shares if goes_by_size else chance.sample(shares, len(shares))
    pairs = chance.choices(list(zip(values, shares, strict=True)), k=1_500)
    [column] = proposed([{"v": v, "label": chance.random() < p} for v, p in pairs]).features
    assert (column.type != "categorical") == goes_by_size


@pytest.mark.parametrize("labels", ["ab", "abc"])
def test_the_ranking_agrees_with_scikit_learn(streamnb, labels):
    old, new = tickets(300, labels=labels), tickets(400, seed=1, labels=labels)
    write_config(model={"weigh": False})
    files = write("old.jsonl", old), "--test", write("new.jsonl", new)
    scores = json.loads(streamnb("evaluate", *files, "--json").out)
    model = Classifier({"text": "text"}, weigh=False)
    model.learn_many(old, [row["label"] for row in old])
    truths, chances = np.array([row["label"] for row in new]), model.predict_proba_many(new)
    ranked = [min(labels, key=list(truths).count)] if len(labels) == 2 else labels
    pairs = [(truths == name, [row[name] for row in chances]) for name in ranked]
    for name, theirs in [
        ("auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ]:
        assert scores[name] == pytest.approx(np.mean([theirs(*pair) for pair in pairs]), abs=2e-3)


def test_a_rare_class_is_judged_by_its_ranking(tried):
    scores = tried(loans(2_000, share=0.06, gap=1.2))[1]
    assert scores["auc"] > 0.75
    assert scores["verdict"].startswith("It ranks well, and costs would")
    assert "[loss]" in scores["next_step"]
    assert scores["notes"] == []


def test_a_very_rare_class_costs_no_more_than_its_share(tried):
    scores = tried(loans(2_000, share=0.02, gap=1.2))[1]
    share = scores["per_class"]["bad"]["events"] / 2_000
    entropy = -sum(p * math.log(p) for p in (share, 1 - share))
    assert scores["baselines"]["best_constant"]["log_loss"] == pytest.approx(entropy)
    assert scores["log_loss"] < entropy
    assert scores["mean_loss"] == pytest.approx(1 - scores["accuracy"])


@pytest.mark.parametrize(
    "name",
    ["sms", "takeaway-zh", "banking77-test", "german-credit", "movie-reviews", "electricity"],
)
def test_public_data_draws_no_check(data_dir, name):
    proposal = propose(data_dir / f"{name}.jsonl.gz", "label", ReadOptions())
    assert (proposal.checks, proposal.drifts) == ([], name == "electricity")
