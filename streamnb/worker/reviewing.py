"""Putting a batch's review messages in the review queue."""

from contextlib import suppress

import numpy as np

from streamnb.errors import ConflictError, UnavailableError
from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.ledger.entry import keys_of
from streamnb.ledger.review_queue import Item, ReviewQueue
from streamnb.ledger.scoring import Scored
from streamnb.model.model import Model
from streamnb.worker.messages import Messages


def enqueue(
    queue: ReviewQueue, model: Model, batch: Batch, features: Features, new: Scored, out: Messages
) -> None:
    """Queue those of the `new` events that go to review."""
    records, made = new.of([record for record in new.records if record in out.reviews])
    regrets = model.loss.regrets(made.probabilities, features.inputs.amounts[records])
    written = dict(zip(out.reviews, out.by_channel["reviews"].values, strict=True))
    offered, keys = {}, keys_of(batch.names(records))
    for key, at, regret in zip(keys, records, np.maximum(regrets, 0).tolist(), strict=True):
        offered[key] = Item(regret, out.reviews[at] == "audit", batch.records.now), written[at]
    with suppress(ConflictError, UnavailableError):  # The batch is stored, and must be published.
        queue.add(offered)
