"""Trials side by side on one broker: each client in each mode of delivery."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.faults.faults import faults_for, flush_and_recover, restart_the_broker
from tests.faults.trial import Trial
from tests.kafka.rig import CLIENTS, DELIVERIES


def run_campaign(server, folder, seed, *, events, rounds, clients=CLIENTS):
    """In a round a trial meets each of its faults, in a seeded order, and the broker restarts."""
    print(f"seed {seed}; logs in {folder}", flush=True)
    with ExitStack() as stack:
        # The ledger takes a doubled record for a repeat, so half the trials run without it.
        trials = [
            stack.enter_context(
                Trial(server, folder, seed, client, delivery, feedback=(seed + i + j) % 2 == 1)
            )
            for i, client in enumerate(CLIENTS)
            if client in clients
            for j, delivery in enumerate(DELIVERIES)
        ]

        def burst(trial):
            trial.traffic.quota += events // (rounds * (len(faults_for(trial)) + 1) + 1) + 1

        def suffer(trial, name, fault):
            start = time.monotonic()
            burst(trial)
            try:
                fault(trial)
                trial.heal()
            except Exception as error:
                error.add_note(f"seed {seed}, {trial.name}, fault {trial.faults.total()}: {name}")
                raise
            trial.faults[name] += 1
            print(f"{trial.name}: {name}, {time.monotonic() - start:.1f} s", flush=True)

        def one_round(trial):
            faults = list(faults_for(trial).items())
            trial.draw.shuffle(faults)
            for name, fault in faults:
                suffer(trial, name, fault)
            burst(trial)

        _side_by_side(Trial.begin, trials)
        # Only now do the topics hold all that the store does.
        _side_by_side(lambda trial: suffer(trial, "flush_and_recover", flush_and_recover), trials)
        for number in range(rounds):
            _side_by_side(one_round, trials)
            restart_the_broker(trials, crash=number % 2 == 0)
            _side_by_side(Trial.heal, trials)
            for trial in trials:
                trial.faults["restart_the_broker"] += 1
        return dict(zip((t.name for t in trials), _side_by_side(Trial.judge, trials), strict=True))


def _side_by_side(work, trials):
    with ThreadPoolExecutor(len(trials)) as pool:
        futures = [pool.submit(work, trial) for trial in trials]
    if errors := [error for future in futures if (error := future.exception())]:
        raise BaseExceptionGroup("trials failed", errors)
    return [future.result() for future in futures]
