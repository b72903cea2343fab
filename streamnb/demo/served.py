"""The generated stream behind `streamnb serve`, in a store that is thrown away."""

import asyncio
import logging
from functools import partial
from itertools import islice

import msgspec

from streamnb.demo.show import throwaway_config
from streamnb.demo.stream import records
from streamnb.ledger.digests import key_of
from streamnb.monitoring import logs
from streamnb.server.running import serve
from streamnb.server.service import Service

log = logging.getLogger(__name__)

_HEAD_START = 2_000
"""So many records come at once, so that the page opens on a model that knows something."""


def serve_demo(rate: int, limit: int | None, port: int | None) -> None:
    with throwaway_config() as config:
        logs.configure(config.log)
        log.warning("this demo keeps nothing: the labels that you give are gone when it stops")
        serve(config, port, partial(_feed, rate, limit))


async def _feed(rate: int, limit: int | None, service: Service) -> None:
    """After the head start, the labels of payments that go to review are left to the visitor."""
    stream, fed = records(limit), 0
    while batch := list(islice(stream, 50 if fed < _HEAD_START or not rate else rate // 10 + 1)):
        fed += len(batch)
        await service.decide([msgspec.json.encode(one) for one in batch if "memo" in one])
        labels = [record for record in batch if "memo" not in record]
        if service.queue and fed > _HEAD_START * 0.9:
            keys = [key_of(service.config, label["id"], "") for label in labels]
            held = await service.ask(partial(service.queue.holds, keys))
            labels = [label for label, is_held in zip(labels, held, strict=True) if not is_held]
        await service.learn(list(map(msgspec.json.encode, labels)))
        await asyncio.sleep(len(batch) / rate if rate and fed > _HEAD_START else 0)
