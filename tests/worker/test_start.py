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


def compiled_before_and_after_traffic(kinds):
    random = Random(0)
    features = {kind: KINDS[kind][0] for kind in kinds}
    rig = Rig(configured(features=features, feedback={}, model={"half_life": 50}))
    rig.feed()
    before = compiled()
    events = events_of("multivariate", random, 100)
    for event in events:
        event |= {kind: KINDS[kind][1](random) for kind in kinds}
    rig.feed(*events)
    assert len(rig.feed(*unlabelled(events))) == 100
    return before, compiled()


@pytest.mark.parametrize("kinds", [["text"], list(KINDS)], ids=["text", "every type"])
def test_traffic_compiles_nothing_more(kinds):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        before, after = fresh.submit(compiled_before_and_after_traffic, kinds).result()
    assert before
    assert after - before == set()
