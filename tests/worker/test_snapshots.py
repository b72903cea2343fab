import gzip
import json
from random import Random

import pytest

from streamnb.config import Config
from streamnb.errors import ConfigError, InputError, StreamnbError
from streamnb.ledger.queues import Totals
from streamnb.snapshots.backup import copy_store, restore
from streamnb.snapshots.format import open_snapshot, write_snapshot
from streamnb.stores import open_store
from tests.model.kinds import KINDS, events_of, unlabelled
from tests.stores.kinds import on_every_store
from tests.worker.rig import Rig, close_to, configured

HAM, SPAM = {"id": 1, "text": "see you", "label": "ham"}, {"id": 2, "text": "win", "label": "spam"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "snapshot.jsonl"


def export(store, path):
    with path.open("wb") as file:
        write_snapshot(file, Config.parse({"features": {"text": "text"}}), *copy_store(store))


def load(config, store, path, over=None):
    with open_snapshot(path) as snapshot:
        restore(config, store, snapshot, over)


def contents(store):
    _, positions, tables = copy_store(store)
    assert Totals.of(tables["window"]) == Totals.read(store)
    rows = {(table, key): value for table in tables for key, value in tables[table].items()}
    return positions, {key: value for key, value in rows.items() if value}


@on_every_store
def test_a_model_of_every_type_moves_between_stores_unchanged(store_url, path):
    features = {
        name: {"type": spec, "field": name} if isinstance(spec, str) else spec | {"field": name}
        for name, (spec, _) in KINDS.items()
    } | {"multivariate": {"type": "multivariate_gaussian", "fields": ["gaussian", "sample"]}}
    features["text"]["max_vocabulary"] = 5
    sections = {"model": {"calibrate": True, "half_life": 50}, "feedback": {}}
    random = Random(5)
    events = [
        event | {name: make(random) for name, (_, make) in KINDS.items()}
        for event in events_of("text", random, 60)
    ]
    laptop = Rig(configured(features=features, **sections))
    laptop.feed(*events[:50], *unlabelled(events[50:]), {"id": "early", "label": "a"})
    export(laptop.store, path)

    config = configured(store_url, features, **sections)
    server = Rig(config)
    load(config, server.store, path)
    assert contents(server.store) == contents(laptop.store)
    assert server.probabilities(events) == close_to(laptop.probabilities(events))
    assert server.store.head().epoch != laptop.store.head().epoch


def test_a_snapshot_is_readable(path):
    rig = Rig(configured())
    rig.feed(HAM, SPAM, HAM)
    export(rig.store, path)
    header, *lines = map(json.loads, path.read_bytes().splitlines())
    assert (header["streamnb_snapshot"], header["model_version"]) == (3, 3)
    assert {"table": "counts/text", "key": "see", "by_class": {"ham": 2}} in lines


@on_every_store
def test_an_export_is_consistent_while_a_worker_writes(store_url):
    rig = Rig(configured(store_url, feedback={"max_events": 5}))
    rig.feed(HAM, SPAM)
    scan, numbers = rig.store.scan, iter(range(100))

    def scan_between_writes(table):
        for page in scan(table):
            yield page
            n = next(numbers)
            rig.feed({"id": f"n{n}", "text": "see more", "size": 1, "label": "eggs"})
            rig.feed({"id": f"u{n}", "text": "asks"}, {"id": f"w{n}", "label": "ham"})

    rig.store.scan = scan_between_writes
    head, positions, tables = copy_store(rig.store)
    rig.store.scan = scan
    assert rig.counts()["eggs"] > 4
    assert head == rig.store.head()
    rows = {
        (table, key): value for table in tables for key, value in tables[table].items() if value
    }
    assert (positions, rows) == contents(rig.store)


@pytest.mark.parametrize(("over", "offset"), [("replace", 2), ("rewind", 1)])
def test_a_trained_model_is_replaced_only_on_request(store_url, path, over, offset):
    rig = Rig(configured(store_url, feedback={}))
    rig.feed(HAM)
    export(rig.store, path)
    rig.feed(SPAM)
    with pytest.raises(StreamnbError, match=r"trained model.*--replace.*--rewind"):
        load(rig.config, rig.store, path)
    load(rig.config, rig.store, path, over)
    assert rig.counts() == {"ham": 1}
    assert rig.store.positions()["events:0"].offset == offset
    assert sum(map(len, rig.store.scan("entries"))) == 1
    rig.feed({"id": 1, "retract": True})
    assert rig.counts() == {}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace(b'"ham":1.0', b'"ham":2.0'), "checksum"),
        (lambda text: text.replace(b'"ham":1.0', b'"eggs":1.0'), "damaged"),
        (lambda text: text.rsplit(b"\n", 2)[0], "cut short"),
        (lambda text: text[:-150], "damaged"),
        (lambda text: text + text, "checksum"),
        (lambda text: gzip.compress(text)[:-30], "damaged"),
        (lambda text: text.replace(b'_snapshot":3', b'_snapshot":4'), "version 4, newer"),
        (lambda text: b'{"id": 1}', "not a streamnb snapshot"),
        (lambda text: b"", "not a streamnb snapshot"),
    ],
)
def test_a_damaged_or_newer_snapshot_changes_nothing(store_url, path, damage, message):
    rig = Rig(configured(store_url))
    rig.feed(HAM)
    export(rig.store, path)
    rig.feed(SPAM)
    before = contents(rig.store)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load(rig.config, rig.store, path, "rewind")
    assert contents(rig.store) == before


@pytest.mark.parametrize(
    "resave", [gzip.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n")]
)
def test_a_snapshot_may_be_zipped_or_pass_through_windows(path, resave):
    rig = Rig(configured())
    rig.feed(HAM, SPAM)
    export(rig.store, path)
    path.write_bytes(resave(path.read_bytes()))
    store = open_store(rig.config)
    load(rig.config, store, path)
    assert contents(store) == contents(rig.store)


def test_a_snapshot_that_the_config_does_not_fit_is_refused(path):
    rig = Rig(configured())
    rig.feed(HAM)
    export(rig.store, path)
    config = configured(features={"text": "categorical"})
    store = open_store(config)
    with pytest.raises(ConfigError, match=r"features\.text: type"):
        load(config, store, path)
    assert store.head() is None
