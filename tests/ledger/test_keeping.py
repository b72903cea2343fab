"""What can be undone, and for how long; and that nothing undone comes back."""

import json
from itertools import permutations
from pathlib import Path

import pytest
from msgspec.structs import replace

from streamnb.errors import ConflictError
from streamnb.ledger.commands import Command
from streamnb.ledger.history import history
from streamnb.ledger.progress import pace
from streamnb.ledger.queues import Totals
from streamnb.ledger.undoing import give
from streamnb.snapshots.backup import copy_store
from streamnb.transports.protocol import SourceStatus
from tests.servers.deployment import toml
from tests.worker.rig import Rig, configured, erase, fresh_fit, retract

TEXT, DAY = {"text": "text"}, 86_400
HAM, SPAM = ({"id": y, "text": x, "label": y} for x, y in [("lunch", "ham"), ("win", "spam")])


def rig_for(url="memory://", **feedback):
    return Rig(configured(url, TEXT, feedback=feedback))


@pytest.fixture
def site(streamnb):
    """Writes a config, and gives a function that pipes events into its store."""

    def configure(**sections):
        sections = {"features": TEXT, "feedback": {}} | sections
        Path("streamnb.toml").write_text("".join(f"{k} = {toml(v)}\n" for k, v in sections.items()))

        def load(*events, status=0):
            (path := Path(f"{len(list(Path().iterdir()))}.jsonl")).write_text(
                "\n".join(map(json.dumps, events))
            )
            return streamnb("run", "--input", path, status=status)

        return load

    return configure


def test_a_label_is_corrected_and_erased_a_year_later(store_url):
    rig = rig_for(store_url, max_events=2)
    rig.feed(HAM, SPAM, {"id": 1, "text": "pills"}, {"id": 1, "label": "ham"})
    rig.feed(*({"id": f"u{n}", "text": "x"} for n in range(9)))
    rig.now += 366 * DAY
    rig.feed()
    assert Totals.read(rig.store)[:3] == (3, 0, 3)
    rig.feed({"id": 1, "label": "spam"})
    erase(rig.config, rig.store, "ham")
    probes = [{"text": "pills lunch"}]
    assert rig.counts() == {"spam": 2}
    rig.feed(HAM | {"id": "again"})
    kept = [HAM, SPAM, {"text": "pills", "label": "spam"}]
    assert rig.probabilities(probes) == fresh_fit(kept, probes, TEXT)


@pytest.mark.parametrize("bounds", [{"keep": "1d"}, {"window": "1d"}, {"max_kept": 1}])
def test_a_receipt_turns_a_second_label_away_and_says_so(store_url, bounds):
    rig = rig_for(store_url, **bounds)
    rig.feed(HAM | {"text": "secret"})
    rig.now += 2 * DAY
    rig.feed(SPAM)
    assert b"secret" not in b"".join(copy_store(rig.store)[2]["entries"].values())
    rig.feed(HAM, HAM | {"label": "spam"}, {"id": "ham", "retract": True})
    assert rig.counts() == {"ham": 1, "spam": 1}
    assert [reason for reason, _ in rig.letters()] == ["out_of_reach"] * 2
    assert rig.outcomes == {"learned": 2, "repeated": 1, "rejected": 2}


def test_only_events_that_wait_count_against_max_events():
    rig = rig_for(max_events=5)
    rig.feed({"id": "patient", "text": "x"})
    for n in range(50):
        rig.feed({"id": n, "text": "x"})
        rig.feed({"id": n, "label": "ham"})
    rig.feed({"id": "patient", "label": "spam"})
    assert rig.counts() == {"ham": 50, "spam": 1}


def test_commands_that_cannot_reach_everything_say_so_and_fail(streamnb, site):
    load = site(feedback={"max_kept": 1, "subject": "who"})
    load(HAM | {"labeler": "bot", "who": "ann"})
    load(SPAM | {"labeler": "bot", "who": "ann"})
    assert "came too late" in load({"id": "ham", "label": "spam"}, HAM, status=1).err
    for command in (("erase", "--subject", "ann", "--dry-run"), ("retract", "--labeler", "bot")):
        said = streamnb(*command, status=1)
        assert "out of reach: 1 label" in said.err
        assert "1 label" in said.out
    assert "out of reach: 1 label" in streamnb("erase", "--id", "ham", status=1).err
    streamnb("erase", "--subject", "bob")
    streamnb("retract", "--labeler", "ann")


def test_a_subject_is_forgotten_and_its_events_stay_so(streamnb, site):
    load = site(feedback={"subject": "user.mail"}, review={"audit_share": 1}, output={"reasons": 3})
    theirs = [{"id": n, "text": "secret", "user": {"mail": "a@example.org"}} for n in range(3)]
    load(HAM, SPAM, theirs[0] | {"label": "ham"})
    assert "secret" in load(*theirs[1:], {"id": "other", "text": "win"}).out
    said = streamnb("erase", "--subject", "a@example.org").out
    assert "Erased 1 label and 3 remembered ids." in said
    assert len(load(theirs[1], theirs[0] | {"label": "spam"}).out.splitlines()) == 1
    stored = b"".join(file.read_bytes() for file in Path().glob("streamnb.db*"))
    assert [word in stored for word in (b"secret", b"example", b"lunch")] == [False, False, True]
    assert json.loads(streamnb("history", "--id", "other", "--json").out)["served"]["reasons"]
    assert "1 learned" in load(theirs[0] | {"id": "new", "label": "ham"}).err


def test_events_from_before_the_subject_was_set_are_reported(streamnb, site):
    site()(HAM | {"who": "ann"})
    assert "feedback.subject" in streamnb("erase", "--subject", "ann", status=2).err
    site(feedback={"subject": "who"})(SPAM)
    assert "1 event stored before" in streamnb("erase", "--subject", "ann", status=1).err


@pytest.mark.parametrize("ledger", [True, False])
def test_a_tenant_that_there_was_no_room_for_is_erased_or_reported(streamnb, site, ledger):
    load = site(tenants={"field": "t", "max": 1})
    if not ledger:
        (path := Path("streamnb.toml")).write_text(path.read_text().replace("feedback = {}", ""))
    load(HAM | {"t": "first"}, SPAM | {"t": "late"})
    said = streamnb("erase", "--tenant", "late", status=not ledger)
    assert ("Erased 1 label" in said.out, "not searched" in said.err) == (ledger, not ledger)


@pytest.mark.parametrize("how", ["--rewind", "--replace"])
def test_an_older_snapshot_brings_nothing_back(streamnb, site, how):
    site()(HAM, SPAM | {"labeler": "bot"}, {"id": 1, "text": "secret", "label": "ham"})
    streamnb("export", "old.jsonl")
    streamnb("erase", "--id", "1")
    streamnb("retract", "--labeler", "bot")
    streamnb("import", "old.jsonl", how)
    assert json.loads(streamnb("inspect", "--json").out)["classes"] == {"ham": 1}
    assert b"secret" not in b"".join(file.read_bytes() for file in Path().glob("streamnb.db*"))
    assert Path("old.jsonl").stat().st_mode & 0o777 == 0o600
    assert {file.stat().st_mode & 0o777 for file in Path().glob("streamnb.db*")} == {0o600}


def test_a_worker_finishes_a_command_that_was_interrupted(monkeypatch):
    rig = rig_for()
    rig.feed(HAM, SPAM | {"labeler": "bot"})
    with monkeypatch.context() as patch:
        patch.setattr(rig.store, "commit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            retract(rig.config, rig.store, "bot")
    assert rig.counts() == {"ham": 1, "spam": 1}
    rig.feed()
    assert (rig.counts(), rig.last_state.totals["pending_commands"]) == ({"ham": 1}, 0)


def test_retracting_from_a_time_on_brings_back_what_the_labeler_said_before():
    rig = rig_for()
    rig.feed(
        HAM | {"labeler": "a", "labeled_at": 10},
        HAM | {"label": "x", "labeler": "a", "labeled_at": 20},
    )
    retract(rig.config, rig.store, "a", since=15)
    assert rig.counts() == {"ham": 1}


def test_the_records_of_an_id_give_the_same_in_any_order():
    records = [
        {"id": 1, "text": "first", "colour": "red"},
        {"id": 1, "label": "ham", "labeler": "ann"},
        {"id": 1, "text": "edited", "colour": "blue"},
        {"id": 1, "label": "spam", "labeler": "bob"},
        {"id": 1, "retract": "own", "labeler": "bob"},
    ]
    for order in permutations(range(len(records))):
        rig = Rig(configured(feedback={}, model={"weigh": False}))
        for place in order:
            rig.timestamp = 100 + place
            rig.feed(records[place])
        found = history(rig.config, rig.store, "1", None)
        assert (found.event, rig.counts()) == ({"text": "edited", "colour": "blue"}, {"ham": 1})


def test_a_field_that_nothing_reads_is_stored_nowhere_and_sent_nowhere():
    rig = Rig(configured(features=TEXT, feedback={}, review={"audit_share": 1}))
    card = {"card": "4111"}
    rig.feed(HAM | card, {"id": 1, "text": "x"} | card, {"id": 2, "label": "ham"} | card, card)
    assert [len(rig.messages[kind]) for kind in ("reviews", "dead_letters")] == [1, 1]
    kept = repr(
        [
            rig.messages,
            copy_store(rig.store)[2]["entries"],
            copy_store(rig.store)[2]["review-messages"],
        ]
    )
    assert "card" not in kept
    assert rig.messages["dead_letters"][0]["original_base64"] == ""
    assert "original" not in repr(copy_store(rig.store))


@pytest.mark.parametrize("reasons", [0, 2])
@pytest.mark.parametrize(
    "loss", [None, {"pass": {"ham": 0, "spam": {"field": "size"}}, "block": {"ham": 5, "spam": 0}}]
)
@pytest.mark.parametrize("later", [0, 40 * DAY])
def test_history_has_the_prediction_as_it_went_out(store_url, reasons, loss, later):
    output = {"reasons": reasons, "stamp": True}
    rig = Rig(configured(store_url, feedback={}, output=output, **{"loss": loss} if loss else {}))
    rig.feed(HAM | {"colour": "red"}, SPAM | {"colour": "blue"})
    events = [{"id": n, "text": "win win", "colour": "red", "size": n} for n in range(200)]
    published = rig.feed(*events, {"id": 7, "label": "ham"})
    rig.feed({"id": 150, "label": "ham", "labeler": "ann"}, *({"text": "win", "label": "ham"},) * 9)
    rig.feed({"id": 150, "label": "spam", "labeler": "bob"})
    rig.now += later
    rig.feed()
    for n in (7, 150):
        found, expected = (
            history(rig.config, rig.store, str(n), None),
            published[n] | {"id": str(n)},
        )
        assert found.event == {key: events[n][key] for key in ("text", "colour", "size")}
        assert {key: found.served[key] for key in expected} == expected
    assert [(said.labeler, said.state) for said in found.statements] == [
        ("ann", "overruled"),
        ("bob", "holds"),
    ]
    assert found.label == "spam"
    if not reasons:
        first = history(rig.config, rig.store, "7", None).served["reasons"]
        shares = [(one["feature"], one["share"]) for one in first]
        assert shares == [
            ("text", pytest.approx(1.386, abs=0.001)),
            ("colour", pytest.approx(-0.693, abs=0.001)),
        ]


def test_historys_shares_are_those_that_explain_gives_of_a_weighed_model(streamnb, site):
    load = site(features={"text": "text", "size": "gaussian"})
    load(
        *(
            {"text": f"w{n % 2} v{n % 5}", "size": n % 2 + n % 7, "label": "ab"[n % 2]}
            for n in range(200)
        )
    )
    load(event := {"id": 1, "text": "w1 v2", "size": 5})
    Path("event.jsonl").write_text(json.dumps(event))
    explained = json.loads(streamnb("explain", "event.jsonl", "--json").out)
    wanted = {one.get("feature"): one["share"] for one in explained["contributions"]}
    reasons = json.loads(streamnb("history", "--id", "1", "--json").out)["served"]["reasons"]
    assert {one["feature"]: one["share"] for one in reasons} == pytest.approx(
        {name: wanted[name] for name in ("text", "size")}, abs=1e-3
    )


def test_users_text_cannot_steer_the_terminal(streamnb, site):
    site()(HAM | {"text": "a\x9b31m\u202e", "labeler": "\x1b[2J"})
    for command in (("labels",), ("history", "--id", "ham"), ("history", "--id", "ham", "--json")):
        printed = streamnb(*command).out
        assert "31m" in printed
        assert not {"\x9b", "\u202e", "\x1b"} & set(printed)
    assert "is in the ledger" in streamnb("history", "--id", "never", status=1).err


@pytest.mark.parametrize("stray", [{}, {"labeled_at": 2e9}])
def test_one_label_cannot_move_the_clock_of_a_half_life(stray):
    def taught(*more):
        rig = Rig(configured(features=TEXT, feedback={}, model={"half_life": "7d"}))
        rig.now = 1.7e9
        old = [
            {"text": f"w{n % 2}", "label": "ab"[n % 2], "labeled_at": 1.6e9 + n} for n in range(99)
        ]
        rig.feed(*old[:60])
        rig.feed(*more)
        rig.feed(*old[60:])
        return rig

    rig, probes = taught({"id": 1, "text": "w0", "label": "b"} | stray), [{"text": "w0"}]
    assert rig.probabilities(probes)[0]["a"] > 0.9
    erase(rig.config, rig.store, "1")
    assert rig.probabilities(probes)[0] == pytest.approx(taught().probabilities(probes)[0])


def test_two_configs_from_init_in_one_folder_are_two_models(streamnb):
    for name, labels in (("mail", "ab"), ("posts", "xy")):
        Path(f"{name}.csv").write_text(
            "text,label\n" + "".join(f"word {n} here,{labels[n % 2]}\n" for n in range(40))
        )
        Path(f"{name}.toml").write_text(streamnb("init", f"{name}.csv", "--label", "label").out)
        streamnb("run", "-c", f"{name}.toml", "--input", f"{name}.csv")
        assert json.loads(streamnb("inspect", "-c", f"{name}.toml", "--json").out)[
            "classes"
        ] == dict.fromkeys(labels, 20)


def replayed(rig, values, journal=False):
    """A new model that reads these records from a topic, after the rig's commands."""
    new = Rig(rig.config, stream="streamnb.journal:0" if journal else "events:0")
    poll, new.timestamp = new.poll, rig.now
    new.poll = lambda limit: (runs := poll(limit)) and [replace(runs[0], log="topic")]
    new.commands = lambda: list(rig.store.read({"commands": None})[1]["commands"].values())
    new.feed(*values)
    return new


@pytest.mark.parametrize("order", [1, -1])
def test_a_tenants_retraction_covers_feedback_that_names_no_tenant(order):
    tenants = {"field": "t", "scoped_ids": False}
    rig = Rig(configured(features=TEXT, feedback={}, tenants=tenants))
    said = [{"id": 1, "text": "x", "t": "a"}, {"id": 1, "label": "spam", "labeler": "bot"}][::order]
    rig.feed(HAM, *said)
    give(rig.config, rig.store, Command.retract(rig.config, "bot", tenant="a"))
    assert rig.counts() == replayed(rig, rig.records).counts() == {"ham": 1}


def test_a_delete_that_came_by_another_door_is_in_the_journal():
    rig = Rig(
        configured(features=TEXT, feedback={}, events={"root": "after", "on_delete": "erase"})
    )
    rig.worker.pipeline.journalled = 0.0
    rig.feed({"after": HAM}, {"after": SPAM})
    rig.feed({"after": None, "before": HAM})
    new = replayed(rig, rig.messages["journal"], journal=True)
    assert rig.counts() == new.counts() == {"spam": 1}
    assert history(new.config, new.store, "ham", None).state == "erased"


@pytest.mark.parametrize(
    "later",
    [
        [[]],
        [[{"id": 1, "text": "win"}, {"id": 1, "label": "ham"}]],
        [[{"id": 1, "label": "ham"}], [{"id": n, "text": "win"} for n in (4, 5)]],
    ],
    ids=["at once", "edited and labelled", "its group partly expired"],
)
def test_an_erased_events_words_leave_the_stored_reasons(later):
    rig = Rig(configured(features=TEXT, feedback={"max_events": 3}, output={"reasons": 2}))
    rig.feed(HAM, SPAM)
    rig.feed({"id": 1, "text": "lunch"}, {"id": 2, "text": "win"}, {"id": 3, "text": "win"})
    assert "lunch" in repr(copy_store(rig.store)[2]["served"])
    for batch in later:
        rig.feed(*batch)
    erase(rig.config, rig.store, "1")
    assert "lunch" not in repr(copy_store(rig.store)[2]["served"])
    assert history(rig.config, rig.store, "3", None).served["reasons"][0]["token"] == "win"


def test_a_snapshot_has_an_edit_that_was_made_while_it_was_taken():
    rig = rig_for()
    for n in range(3):
        rig.feed({"id": n, "text": "old"})
    scan = rig.store.scan

    def scan_then_edit(table):
        yield from scan(table)
        rig.feed(*[{"id": 1, "text": "new"}] * (table == "entries"))

    rig.store.scan = scan_then_edit
    assert b"new" in b"".join(copy_store(rig.store)[2]["entries"].values())


def test_a_prediction_is_kept_though_its_batch_was_refused_once(monkeypatch):
    rig, refusals = rig_for(), [ConflictError()]
    commit = rig.store.commit

    def refuse_once(*given):
        if refusals:
            raise refusals.pop()
        commit(*given)

    monkeypatch.setattr(rig.store, "commit", refuse_once)
    [published] = rig.feed(HAM, SPAM, {"id": "x", "text": "win"})
    assert history(rig.config, rig.store, "x", None).served["risks"] == published["risks"]


def test_a_misdated_label_is_noted_once_and_one_of_no_date_is_refused():
    rig = rig_for()
    rig.timestamp = rig.now + 60
    poll = rig.poll
    rig.poll = lambda limit: (runs := poll(limit)) and [replace(runs[0], log="topic")]
    rig.feed(HAM, SPAM | {"labeled_at": -7e10})
    assert [reason for reason, _ in rig.letters()] == ["bad_value"]
    [note] = rig.messages["journal"]
    rig.stream, rig.records, rig.cursor = "streamnb.journal:0", [], 0
    rig.feed(note)
    assert rig.messages["journal"] == [note]


def test_labels_with_no_record_are_reported_exactly_while_others_are_learned():
    plain = Rig(configured(features=TEXT))
    plain.feed(HAM, SPAM)
    rig, scan = plain.restarted(configured(features=TEXT, feedback={})), plain.store.scan

    def scan_under_traffic(table):
        yield from scan(table)
        rig.feed(*({"text": "x", "label": "ham"} for _ in range(9 * (table == "entries"))))

    rig.store.scan = scan_under_traffic
    assert retract(rig.config, rig.store, "bot", dry_run=True).untraced == 2


def test_a_partition_that_has_gone_back_in_time_still_paces_the_others():
    rig = rig_for(max_events=100)
    rig.feed(*({"id": number, "text": "x"} for number in range(50)))

    def lead_at(reached):
        stored = {rig.stream: (rig.store.positions()[rig.stream], reached)}
        return pace(rig.store, rig.config, SourceStatus(streams=[rig.stream], reached=stored))[1]

    assert lead_at(rig.now - 10) == lead_at(rig.now + 10) == pytest.approx(1.0)
