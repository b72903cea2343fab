"""A trial for each option. Where order changes the answer, it checks what does not depend on it."""

import io
import json
import shutil
import signal
from collections import Counter
from contextlib import closing
from functools import partial
from urllib.request import Request, urlopen

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from streamnb import Classifier
from tests.faults import checker, faults
from tests.faults.stores import SqliteFile
from tests.faults.traffic import CLASSES, FEATURES, POISON_KEY, Events
from tests.faults.trial import Trial
from tests.formats.released import FORMAT_1, Released
from tests.servers.deployment import spawn
from tests.servers.postgres import PostgresServer
from tests.servers.proxy import Proxy
from tests.servers.support import free_port

_OF_WORKERS = ("kill ", "pause before-store", "pause after-acks", "rebalance", "stop_all")
_OF_REDIS = ("lose_a_reply", "restore_an_older_dump", "rewind")
_OF_ANY_STORE = ("kill ", "pause ", "rebalance", "stop_", "blackout", "rewind", "retract", "remake")


class OptionTrial(Trial):
    """The default model with one option, under the faults whose names begin as in `suffers`."""

    with_ledger, suffers = False, _OF_WORKERS + _OF_REDIS

    def __init__(self, *given):
        super().__init__(*given, feedback=self.with_ledger, workers=2)

    def own_faults(self):
        return {n: f for n, f in faults.faults_for(self).items() if n.startswith(self.suffers)}


class Forgetting(OptionTrial):
    """With calibration and pruning. The labels of each class are still counted exactly."""

    reads = ("replica",)

    def configure(self, sections):
        sections["model"] |= {"half_life": 5_000, "calibrate": True}
        sections["features"] = FEATURES | {"text": {"type": "text", "max_vocabulary": 1_000}}

    def check_counts(self, stored, truth):
        labels = [
            Counter({key: n for key, n in one.items() if key[0] == "class"})
            for one in (stored, truth.counts)
        ]
        checker.check_counts(*labels)
        assert all(count <= truth.counts[key] for key, count in stored.items())
        assert 0 < len({key[1] for key in stored if key[0] == "text"}) <= 1_000

    def posteriors(self, probes, truth):
        """Its workers must hold what the store does, whatever that is."""
        return Classifier.load(self.folder / "final.jsonl").predict_proba_many(probes)


class Tenants(OptionTrial):
    """Tenants that share nothing, and so have a head each."""

    with_ledger, kind = True, "tenants"

    def configure(self, sections):
        sections["tenants"]["shared"] = False


class Assume(OptionTrial):
    """Every decision assumes one class, so each unlabelled event must end up counted once."""

    def configure(self, sections):
        assumed = dict.fromkeys(CLASSES, CLASSES[0])
        sections["model"]["fallback"] = CLASSES[0]
        sections["feedback"] = {"window": "5s", "max_events": 100_000_000, "assume": assumed}

    def _probe_the_replicas(self):
        def labels():
            return sum(
                json.loads(self.site.command("inspect", "--json").stdout)["classes"].values()
            )

        topics = (self.read(topic) for topic in self.site.kafka.input_topics)
        events = sum(not key.startswith(POISON_KEY) for topic in topics for key, _ in topic)
        self.until(lambda: labels() >= events, "every label to be assumed")
        return []

    def recount(self):
        truth = super().recount()
        for _, value in (one for one in self.read(self.topic) if POISON_KEY not in one[0]):
            if (event := json.loads(value))["id"] in truth.unlabelled:
                truth.counts.update(truth.keys_of(*map(event.get, FEATURES), CLASSES[0]))
        return truth

    def posteriors(self, probes, truth):
        return []


class Avro(OptionTrial):
    with_ledger, registry = True, None
    _TYPES = ("null", "string", "double", "boolean")
    _FIELDS = ("id", *FEATURES, "label", "labeler", "labeled_at", "retract")

    def configure(self, sections):
        fields = [{"name": n, "type": list(self._TYPES), "default": None} for n in self._FIELDS]
        schema = {"type": "record", "name": "Event", "fields": fields}
        client = SchemaRegistryClient({"url": self.registry})
        number = client.register_schema(f"{self.topic}-value", Schema(json.dumps(schema), "AVRO"))
        self._schema, self._frame = fastavro.parse_schema(schema), number.to_bytes(5)
        sections |= {"registry": {"url": self.registry}, "inputs": {self.topic: {"format": "avro"}}}

    def encoded(self, value):
        fastavro.schemaless_writer(file := io.BytesIO(), self._schema, json.loads(value))
        return self._frame + file.getvalue()

    def read(self, topic):
        for key, value in super().read(topic):
            if topic == self.topic and not key.startswith(POISON_KEY):
                event = fastavro.schemaless_reader(io.BytesIO(value[5:]), self._schema)
                value = json.dumps({name: one for name, one in event.items() if one is not None})
            yield key, value


class Sqlite(OptionTrial):
    """Its file is also put back from an older copy, and a worker is killed in a transaction."""

    suffers, store = _OF_ANY_STORE, None

    def configure(self, sections):
        self.store = SqliteFile(self.folder)
        sections["store"] = {"url": self.store.url}

    def own_faults(self):
        return super().own_faults() | {"kill in-store": partial(faults.kill, point="in-store")}


class Postgres(OptionTrial):
    """Its server is also crashed, emptied and put back, and workers fail in its transactions."""

    with_ledger, store = True, None
    suffers = (*_OF_ANY_STORE, *_OF_REDIS, "flush_and_")

    def configure(self, sections):
        self.store = self.enter_context(PostgresServer())
        self.proxy = self.enter_context(closing(Proxy(self.store.port)))
        sections["store"] = {"url": self.store.url.replace(self.store.address, self.proxy.address)}

    def own_faults(self):
        def crash_the_store(trial):
            trial.store.kill()
            trial.until(lambda: all(one.waits_for("store") for one in trial.running), "all to wait")
            assert all(one.get("/healthz")[0] == 200 for one in trial.running)
            trial.store.start()

        def stop_in_silence(trial):
            """A worker that is told to stop while the store says nothing gives up on it."""
            with trial.proxy.cut():
                (leaving := trial.running.pop()).signal(signal.SIGTERM)
                assert leaving.process.wait(120) in (0, 1)
                assert all(one.get("/healthz")[0] == 200 for one in trial.running)

        return super().own_faults() | {
            "stop in silence": stop_in_silence,
            "crash the store": crash_the_store,
            "kill in-store": partial(faults.kill, point="in-store"),
            "pause in-store": partial(faults.outlive_the_session, point="in-store"),
        }


class BarePostgres(Postgres):
    """Without a ledger, which would take a doubled record for a repeat."""

    with_ledger = False


class Valkey(OptionTrial):
    """With an append-only file, through which it is also killed."""

    with_ledger, redis_program = True, "valkey-server"
    suffers = (*_OF_WORKERS, "lose_a_reply", "rewind", "fill_redis", "flush_scripts")

    def new_redis(self):
        return super().new_redis("appendonly yes")

    def own_faults(self):
        def kill_the_store(trial):
            trial.redis.kill()
            trial.until(lambda: all(one.waits_for("store") for one in trial.running), "all to wait")
            trial.redis.start()

        return super().own_faults() | {"kill the store": kill_the_store}


class Serve(OptionTrial):
    """A server takes a label before each fault, and is killed after every other."""

    with_ledger, _server = True, None

    def configure(self, sections):
        # With no journal its labels go to the input topic, which is all that the checker reads.
        sections["serve"], sections["kafka"]["journal_topic"] = {"port": free_port()}, "none"
        self._posted, self._own_events = [], Events(0, feedback=False)

    def heal(self):
        super().heal()
        if self._server and len(self._posted) % 2:
            self._server.kill()
        if not (self._server and self._server.alive):
            self._server = self.site.launch("serve")
            self._server.port = self.site.config.serve.port
        number = f"posted{len(self._posted)}"
        event = {"id": number, "label": CLASSES[0], **self._own_events.features(number)}
        self.until(lambda: self._server.get("/readyz")[0] == 200, "the server")
        self._post("/v1/events", event)
        self._posted.append(f"only{number}")
        self.catch_up()

    def check_counts(self, stored, truth):
        super().check_counts(stored, truth)
        assert {stored["text", token, CLASSES[0]] for token in self._posted} == {1}

    def posteriors(self, probes, truth):
        expected = super().posteriors(probes, truth)
        for probe, chances in zip(probes, expected, strict=True):
            answer = self._post("/v1/decide", probe | {"id": f"asked-{probe['id']}"})
            assert answer["probabilities"] == pytest.approx(chances, abs=1e-9)
        return expected

    def _post(self, path, event):
        url, kind = f"http://127.0.0.1:{self._server.port}{path}", "application/json"
        with urlopen(Request(url, json.dumps(event).encode(), {"Content-Type": kind})) as answer:
            return json.load(answer)


class Promotion(OptionTrial):
    """Two models take turns to be live, and one worker is killed at each change."""

    suffers = _OF_WORKERS

    def configure(self, sections):
        self._names = [sections["kafka"]["group_id"], f"{sections['kafka']['group_id']}-next"]
        sections["model"]["name"] = self._names[0]

    def own_faults(self):
        return super().own_faults() | {f"promote {n}": Promotion._promote for n in range(3)}

    def _promote(self):
        self.running.pop().kill()
        faults.stop_all(self)
        shutil.copy(self.folder / "streamnb.toml", self.folder / "old.toml")
        self._names.reverse()
        sections = self.site.sections
        sections["model"]["name"] = sections["kafka"]["group_id"] = self._names[0]
        self.site.configure(sections)
        shadow = self.site.start(STREAMNB_MODEL__SHADOW="true")
        self.until(lambda: " took " in shadow.log, "the shadow to start")
        shadow.kill()  # Wherever it has got to.
        promote = partial(self.site.launch, "promote", "--from", "old.toml")
        self.until(lambda: promote().process.wait() == 0, "the killed worker's session to end")


class Upgrade(OptionTrial):
    """Workers of the first release fill the ledger and are killed. So is the first to upgrade."""

    with_ledger, _is_old = True, True

    def configure(self, sections):
        kafka = sections["kafka"]  # That release has none of these keys, nor their topics.
        del kafka["journal_topic"], kafka["commands_topic"]

    def start_worker(self, **variables):
        if not self._is_old:
            return super().start_worker(**variables)
        launch, self.site._launch = self.site._launch, spawn
        worker = super().start_worker(PYTHONPATH=str(Released(FORMAT_1).folder))
        self.site._launch = launch
        return worker

    def begin(self):
        super().begin()
        self.traffic.quota += 20_000
        self.until(lambda: self.traffic.sent >= self.traffic.quota, "the traffic to be sent")
        self.catch_up()
        while self.running:
            self.running.pop().kill()
        self._is_old, group = False, self.site.config.group_id
        self.until(lambda: not self.server.admin.describe_groups([group])[group]["members"], "none")
        assert self.redis.call("HGET", "streamnb:{default}:head", "format") == b"1"
        first = self.start_worker()
        self.until(lambda: self.redis.call("EXISTS", "streamnb:{default}:table:entries"), "a page")
        first.kill()
        self.running.remove(first)
        self.faults["upgrade"] += 1
        self.heal()

    def check_counts(self, stored, truth):
        """That release derived no terms, so their tables may lack its labels."""
        for key in (key for key in truth.counts if "#" in key[0]):
            truth.counts[key] = min(truth.counts[key], stored[key])
        super().check_counts(stored, truth)


OPTIONS = [Tenants, Upgrade, Serve, Forgetting, Assume, Avro, Sqlite, Valkey, Promotion]
OPTIONS += [Postgres, BarePostgres]
