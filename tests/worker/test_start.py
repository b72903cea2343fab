"""A worker has compiled all that it needs before it reads a record."""

import gc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from random import Random

import pytest
from numba.core.dispatcher import Dispatcher

from tests.model.kinds import KINDS, events_of, unlabelled
from tests.worker.rig import Rig, configured


def compiled():
    kernels = [found for found in gc.get_objects() if issubclass(type(found), Dispatcher)]
    return {f"{kernel.__name__}{types}" for kernel in kernels for types in kernel.signatures}


def compiled_before_and_after_traffic(kinds, options):
    random = Random(0)
    features = {kind: KINDS[kind][0] for kind in kinds}
    rig = Rig(configured(features=features, feedback={}, model={"half_life": 50} | options))
    rig.feed()
    before = compiled()
    events = events_of("multivariate", random, 100)
    for event in events:
        event |= {kind: KINDS[kind][1](random) for kind in kinds}
    rig.feed(*events)
    assert len(rig.feed(*unlabelled(events))) == 100
    return before, compiled()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kinds", "options"),
    [(["text"], {}), (list(KINDS), {}), (list(KINDS), {"weigh": True, "recent": 9})],
    ids=["text", "every type", "weighed"],
)
def test_traffic_compiles_nothing_more(kinds, options):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        before, after = fresh.submit(compiled_before_and_after_traffic, kinds, options).result()
    assert before
    assert after - before == set()
