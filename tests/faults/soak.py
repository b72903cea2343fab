"""`make soak`: the fault tests at length. Only that target collects this file.

The trials run on one broker, on three, and with each option; `OPTIONS=Serve,Avro` chooses among
those. Seeded histories through every way in, on each store, are then rebuilt from the topics.
`SEED=N` repeats the order of faults, though not their timing. `SCALE=10` sends ten times as many
events. Each trial that passes prints a line that begins with "exact:".
"""

import os
import secrets
import time

import pytest

from tests.faults.campaign import run_campaign, side_by_side, suffer
from tests.faults.cluster_faults import mislead_the_coordinator
from tests.faults.history import NOISE, REBUILDS
from tests.faults.long_history import HISTORIES
from tests.faults.options import OPTIONS, Avro
from tests.faults.trial import Trial
from tests.kafka.rig import CLIENTS, DELIVERIES
from tests.servers.cluster import KafkaCluster

SCALE = float(os.environ.get("SCALE") or 1)
EVENTS, CLUSTER_EVENTS, OPTION_EVENTS = (int(n * SCALE) for n in (30_000, 10_000, 10_000))
"""For each trial."""
SEED = int(os.environ.get("SEED") or secrets.randbelow(1_000_000))

pytestmark = pytest.mark.timeout(7_200 * max(SCALE, 1))


def check(results, events):
    assert all(figures["records"] >= events for figures in results)


def test_a_coordinator_that_serves_before_it_has_loaded(tmp_path):
    """It may forget committed offsets, so not even transactions keep predictions from repeating."""
    ways = "confluent", "at_least_once"
    in_one_read = {"offsets.load.buffer.size": 100_000_000}  # So a load ends though not wanted.
    with (
        KafkaCluster(tmp_path / "cluster", **in_one_read) as cluster,
        Trial(cluster, tmp_path, SEED, *ways, feedback=False, workers=2) as trial,
    ):
        trial.begin()
        suffer(trial, {"mislead the coordinator": mislead_the_coordinator}, 1_000)
        check([trial.judge()], 1_000)


def test_three_brokers(tmp_path):
    with KafkaCluster(tmp_path / "cluster") as cluster:
        results = run_campaign(cluster, tmp_path, SEED, events=CLUSTER_EVENTS)
    check(results, CLUSTER_EVENTS)


def test_every_fault(kafka_server, tmp_path):
    check(run_campaign(kafka_server, tmp_path, SEED, events=EVENTS), EVENTS)


def test_every_option(kafka_server, registry_server, tmp_path):
    """The seed decides which client and which mode of delivery each option meets."""
    print(f"seed {SEED}; logs in {tmp_path}", flush=True)
    Avro.registry = registry_server

    def run(turn):
        number, option = turn
        ways = CLIENTS[number % 2], DELIVERIES[number // 2 % 2]
        with option(kafka_server, tmp_path, SEED, *ways) as trial:
            trial.begin()
            faults = trial.own_faults()
            suffer(trial, faults, OPTION_EVENTS // len(faults) + 1)
            check([trial.judge()], OPTION_EVENTS)

    chosen = [name for name in os.environ.get("OPTIONS", "").split(",") if name]
    turns = [turn for turn in enumerate(OPTIONS, SEED) if not chosen or turn[1].__name__ in chosen]
    side_by_side(run, turns)


@pytest.mark.parametrize("store", HISTORIES)
def test_a_rebuilt_model_equals_the_live_one(kafka_server, tmp_path, store):
    """The seed decides which client and which mode of delivery each store meets."""
    seed, start = SEED + list(HISTORIES).index(store), time.monotonic()
    print(f"seed {SEED}; logs in {tmp_path}", flush=True)
    client, size = CLIENTS[seed // 2 % 2], max(int(200 * min(SCALE, 1)), 25)
    with HISTORIES[store](tmp_path, kafka_server, seed, client, size) as history:
        history.run(rounds=max(int(3 * SCALE), 3))
        distances = {way: round(float(history.rebuild(way)), 4) for way in REBUILDS}
    print(
        f"exact: history-{store}-{client}-{history.site.kafka.delivery}: "
        f"{len(history.events):,} events, {len(history.erased):,} erased, "
        f"{time.monotonic() - start:.0f} seconds; distance of the rebuilt answers: {distances}",
        flush=True,
    )
    assert max(distances.values()) < NOISE
