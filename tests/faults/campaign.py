"""Trials side by side on one Kafka: each client in each mode of delivery."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from tests.faults import cluster_faults
from tests.faults.faults import faults_for, flush_and_recover, restart_the_broker
from tests.faults.trial import Trial
from tests.kafka.rig import CLIENTS, DELIVERIES
from tests.servers.cluster import KafkaCluster


def run_campaign(server, folder, seed, *, events, rounds):
    """In a round a trial meets each of its faults, in a seeded order, and then Kafka's own."""
    print(f"seed {seed}; logs in {folder}", flush=True)
    is_cluster = isinstance(server, KafkaCluster)
    shared = cluster_faults.SHARED if is_cluster else [restart_the_broker]

    new_trial = partial(Trial, server, folder, seed, workers=2 if is_cluster else 3)

    def own_faults(trial):
        return (cluster_faults.faults_for if is_cluster else faults_for)(trial)

    with ExitStack() as stack:
        # The ledger takes a doubled record for a repeat, so half the trials run without it.
        kinds = {True: ["tenants", "weighed"], False: ["weighed", "plain"]}
        trials = [
            stack.enter_context(new_trial(client, delivery, feedback=own, kind=kinds[own][i]))
            for i, client in enumerate(CLIENTS)
            for j, delivery in enumerate(DELIVERIES)
            for own in [(seed + i + j) % 2 == 1]
        ]
        fewest = min(len(own_faults(trial)) for trial in trials) + len(shared)
        burst = events // (rounds * fewest) + 1
        side_by_side(Trial.begin, trials)
        if not is_cluster:  # Only now do the topics hold all that the store does.
            side_by_side(partial(suffer, faults={"flush": flush_and_recover}, burst=0), trials)
        for _ in range(rounds):
            side_by_side(lambda trial: suffer(trial, own_faults(trial), burst), trials)
            for fault in shared:
                start = time.monotonic()
                for trial in trials:
                    trial.traffic.quota += burst
                    trial.faults[fault.__name__] += 1
                fault(trials)
                side_by_side(Trial.heal, trials)
                print(f"all: {fault.__name__}, {time.monotonic() - start:.1f} s", flush=True)
        return dict(zip((t.name for t in trials), side_by_side(Trial.judge, trials), strict=True))


def suffer(trial, faults, burst):
    """Each of these faults in a seeded order, each with so many more events to be sent."""
    for name in trial.draw.sample(list(faults), len(faults)):
        start = time.monotonic()
        trial.traffic.quota += burst
        try:
            faults[name](trial)
            trial.heal()
        except Exception as error:
            error.add_note(f"{trial.name}, fault {trial.faults.total()}: {name}")
            raise
        trial.faults[name] += 1
        print(f"{trial.name}: {name}, {time.monotonic() - start:.1f} s", flush=True)


def side_by_side(work, trials):
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(work, trial) for trial in trials]
    if errors := [error for future in futures if (error := future.exception())]:
        raise BaseExceptionGroup("trials failed", errors)
    return [future.result() for future in futures]
