"""Nothing lost and nothing doubled, with real workers, a real Kafka and a real Redis."""

import os
from collections import Counter

import pytest

from tests.faults import faults
from tests.faults.campaign import run_campaign, suffer
from tests.faults.checker import check_counts, check_published
from tests.faults.options import BarePostgres
from tests.faults.trial import Trial

SEED = int(os.environ.get("SEED", "1"))


@pytest.mark.timeout(1_200)
def test_every_fault_leaves_the_model_exact_and_every_event_answered(kafka_server, tmp_path):
    results = run_campaign(kafka_server, tmp_path, SEED, events=4_000, spread=True)
    assert all(result["records"] >= 4_000 for result in results)


def test_faults_of_postgresql_lose_nothing_and_double_nothing(kafka_server, tmp_path):
    names = "crash the store", "kill in-store", "pause in-store", "lose_a_reply"
    with BarePostgres(kafka_server, tmp_path, SEED, "confluent", "at_least_once") as trial:
        trial.begin()
        suffer(trial, {name: trial.own_faults()[name] for name in names}, 500)
        assert trial.judge()["records"] >= 2_000


def test_the_checker_fails_without_the_position_check(kafka_server, tmp_path):
    options = {"feedback": False, "workers": 2, "kind": "plain"}
    with Trial(kafka_server, tmp_path, SEED, "confluent", "at_least_once", **options) as trial:
        trial.variables["NO_POSITION_CHECK"] = "yes"
        trial.begin()
        with trial.proving(faults.LOST_PARTITIONS):
            faults.outlive_the_session(trial, "before-lock")
        with pytest.raises(AssertionError, match="counts are too high"):
            trial.judge()


def test_the_checker_tells_each_kind_of_wrong_from_right():
    with pytest.raises(AssertionError, match="too low"):
        check_counts(Counter(a=2), Counter(a=1, b=1))
    for names, complaint in (("a", "missing"), ("abc", "answer nothing"), ("abb", "twice")):
        with pytest.raises(AssertionError, match=complaint):
            check_published("predictions", names, {"a", "b"}, exactly_once=True)
    assert check_published("predictions", "abb", {"a", "b"}, exactly_once=False) == 1
