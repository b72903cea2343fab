"""`make soak`: the fault tests at length. Only that target collects this file.

The trials run on one broker, on three, and with each option; `OPTIONS=Serve,Avro` chooses among
those. Seeded histories through every way in are then each rebuilt from the topics. `SEED=N` repeats
the order of faults, though not their timing.
"""

import os
import secrets

import pytest

from tests.faults.campaign import run_campaign, side_by_side, suffer
from tests.faults.cluster_faults import mislead_the_coordinator
from tests.faults.history import NOISE, REBUILDS, History
from tests.faults.options import OPTIONS, Avro
from tests.faults.trial import Trial
from tests.kafka.rig import CLIENTS, DELIVERIES
from tests.servers.cluster import KafkaCluster

EVENTS, CLUSTER_EVENTS, OPTION_EVENTS = 500_000, 100_000, 100_000
"""For each trial."""
SEED = int(os.environ.get("SEED") or secrets.randbelow(1_000_000))

pytestmark = pytest.mark.timeout(7_200)


def check(results, events):
    for name, figures in results.items():
        print(f"{name}: {', '.join(f'{count:,} {what}' for what, count in figures.items())}")
        assert figures["records"] >= events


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
        check({trial.name: trial.judge()}, 1_000)


def test_three_brokers(tmp_path):
    with KafkaCluster(tmp_path / "cluster") as cluster:
        results = run_campaign(cluster, tmp_path, SEED, events=CLUSTER_EVENTS, rounds=1)
    check(results, CLUSTER_EVENTS)


def test_every_fault(kafka_server, tmp_path):
    check(run_campaign(kafka_server, tmp_path, SEED, events=EVENTS, rounds=2), EVENTS)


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
            check({trial.name: trial.judge()}, OPTION_EVENTS)

    chosen = os.environ.get("OPTIONS", "")
    turns = [turn for turn in enumerate(OPTIONS, SEED) if not chosen or turn[1].__name__ in chosen]
    side_by_side(run, turns)


@pytest.mark.parametrize("number", range(8))
def test_a_rebuilt_model_equals_the_live_one(kafka_server, tmp_path, number):
    seed, client = SEED + number, CLIENTS[number // 2 % 2]
    with History(tmp_path, kafka_server, seed, client, size=200) as history:
        history.run(rounds=3)
        distances = {way: round(float(history.rebuild(way)), 4) for way in REBUILDS}
        sizes = f"{len(history.events):,} events, {len(history.erased):,} erased"
    print(f"history {seed}: {sizes}; the counts are equal; distance of the answers: {distances}")
    assert max(distances.values()) < NOISE
