"""`make soak`: the fault tests at length. Only that target collects this file."""

import os
import secrets

import pytest

from tests.faults.campaign import run_campaign
from tests.kafka.rig import CLIENTS

EVENTS, ROUNDS, LEAST_FAULTS = 1_000_000, 5, 100


@pytest.mark.timeout(7_200)
@pytest.mark.parametrize("client", CLIENTS)
def test_soak(kafka_server, tmp_path, client):
    seed = int(os.environ.get("SEED") or secrets.randbelow(1_000_000))
    size = {"events": EVENTS, "rounds": ROUNDS, "clients": [client]}
    results = run_campaign(kafka_server, tmp_path, seed, **size)
    for name, figures in results.items():
        print(f"{name}: {', '.join(f'{count:,} {what}' for what, count in figures.items())}")
        assert figures["records"] >= EVENTS
        assert figures["faults"] >= LEAST_FAULTS
