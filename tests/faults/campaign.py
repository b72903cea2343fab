"""Trials side by side on one Kafka: each client in each mode of delivery."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from random import Random

from tests.faults import cluster_faults
from tests.faults.faults import FIRST, faults_for, restart_the_broker
from tests.faults.trial import Trial
from tests.kafka.rig import CLIENTS, DELIVERIES
from tests.servers.cluster import KafkaCluster

_MAY_DOUBLE = ("kill after-store", "pause before-lock", "pause before-store", "lose_a_reply")


def run_campaign(server, folder, seed, *, events, spread=False):
    """A trial meets each of its faults, in a seeded order, and then Kafka's own.

    With `spread`, the faults are shared out among the trials. Returns each trial's figures.
    """
    print(f"seed {seed}; logs in {folder}", flush=True)
    is_cluster = isinstance(server, KafkaCluster)
    shared = cluster_faults.SHARED if is_cluster else [restart_the_broker]
    new_trial = partial(Trial, server, folder, seed, workers=2 if is_cluster or spread else 3)

    with ExitStack() as stack:
        # The ledger takes a doubled record for a repeat, so half the trials run without it.
        kinds = {True: ["tenants", "weighed"], False: ["weighed", "plain"]}
        trials = [
            stack.enter_context(new_trial(client, delivery, feedback=own, kind=kinds[own][i]))
            for i, client in enumerate(CLIENTS)
            for j, delivery in enumerate(DELIVERIES)
            for own in [(seed + i + j) % 2 == 1]
        ]
        faults = {t: (cluster_faults.faults_for if is_cluster else faults_for)(t) for t in trials}
        faults = shared_out(faults, seed) if spread else faults
        bursts = {trial: events // (len(faults[trial]) + len(shared)) + 1 for trial in trials}
        side_by_side(Trial.begin, trials)
        side_by_side(lambda trial: suffer(trial, faults[trial], bursts[trial]), trials)
        for fault in shared:
            start = time.monotonic()
            for trial in trials:
                trial.traffic.quota += bursts[trial]
                trial.faults[fault.__name__] += 1
            fault(trials)
            side_by_side(Trial.heal, trials)
            print(f"all: {fault.__name__}, {time.monotonic() - start:.1f} s", flush=True)
        return side_by_side(Trial.judge, trials)


def shared_out(faults, seed):
    """Each fault goes to the trial with the fewest, of those that would best show its harm."""
    shares = {trial: {} for trial in faults}
    names = sorted(set().union(*faults.values()))
    Random(seed).shuffle(names)
    for name in sorted(names, key=lambda name: not name.startswith(("kill", "pause", "lose"))):
        able = [trial for trial in faults if name in faults[trial]]
        if name in _MAY_DOUBLE:
            able = [trial for trial in able if not trial.feedback]
        able.sort(key=lambda trial: len(shares[trial]))
        # Each client has its own code for transactions.
        for trial in able if "transaction" in name else able[:1]:
            shares[trial][name] = faults[trial][name]
    return shares


def suffer(trial, faults, burst):
    """Each of these faults in a seeded order, each with so many more events to be sent."""
    for name in sorted(trial.draw.sample(list(faults), len(faults)), key=FIRST.__ne__):
        start = time.monotonic()
        trial.traffic.quota += burst
        try:
            faults[name](trial)
            trial.heal()
        except Exception as error:
            error.add_note(where := f"{trial.name}, fault {trial.faults.total()}: {name}")
            print(f"failed: {where}: {error!r:.300}", flush=True)  # The others may run for long.
            raise
        trial.faults[name] += 1
        print(f"{trial.name}: {name}, {time.monotonic() - start:.1f} s", flush=True)


def side_by_side(work, trials):
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(work, trial) for trial in trials]
    if errors := [error for future in futures if (error := future.exception())]:
        raise BaseExceptionGroup("trials failed", errors)
    return [future.result() for future in futures]
