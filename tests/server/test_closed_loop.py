"""Capacity and exploring over HTTP."""

import pytest

from tests.loop.shop import START, WITH_REVIEW, sections

PAYMENTS = [{"id": n, "time": START + n, "country": "a", "amount": 50 + n} for n in range(200)]


@pytest.mark.parametrize("feedback", [{}, None])
def test_two_servers_share_one_capacity(start, redis_url, feedback):
    review, model = {"actions": ["review"], "capacity": "10/d"}, {"min_labels": 0}
    own = sections(model=model, loss=WITH_REVIEW, review=review, feedback=feedback, store=None)
    servers = [start(redis_url, **own) for _ in range(2)]
    answers = [servers[n % 2]("/v1/decide", payment) for n, payment in enumerate(PAYMENTS)]
    assert [answer["decision"] for answer in answers].count("review") == 10
    explored = next(answer for answer in answers if "explored" in answer)
    assert (explored["decision"], explored["instead_of"]) == ("approve", "block")
    if feedback is not None:
        served = servers[0](f"/v1/events/{explored['id']}")["served"]
        assert (served["decision"], served["propensity"]) == ("approve", explored["propensity"])
