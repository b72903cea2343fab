"""What takes several writes is whole in the end, though the store goes back between two of them."""

import time
from contextlib import closing, suppress
from functools import partial
from itertools import count

import pytest
from msgspec.structs import replace

from streamnb.errors import UnavailableError
from streamnb.ledger.commands import Command
from streamnb.ledger.entry import ENTRIES, decode_entries, encode
from streamnb.ledger.undoing import give
from streamnb.stores import open_store
from streamnb.transports.protocol import SourceStatus
from tests.servers.redis import RedisServer
from tests.worker.rig import Rig, configured

LABELS = [
    {"id": n, "text": f"w{n}", "label": label, "labeler": who, "customer": who}
    for n, (label, who) in enumerate([("ham", "ann"), ("spam", "ann"), ("eggs", "bot")])
]
COMMANDS = {
    "erase an id": lambda config: Command.erase(config, ["2"]),
    "erase a subject": lambda config: Command.erase(config, subject="bot"),
    "retract": lambda config: Command.retract(config, "bot"),
    "drop": lambda config: Command.change_classes(config, "drop", ["eggs"]),
}


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


def lose_write(number, store, redis):
    """Returns a list that says whether there were so many writes."""
    numbers, lost = count(), []

    def losing(write, *arguments):
        if next(numbers) != number:
            return write(*arguments)
        lost.append(redis.dump())
        write(*arguments)
        return redis.restart(lost[0])

    store.commit, store.advance = partial(losing, store.commit), partial(losing, store.advance)
    return lost


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_carried_out_whichever_of_its_writes_is_lost(redis, command):
    for number in count():
        redis.empty()
        rig = Rig(config := configured(redis.url, feedback={"subject": "customer"}))
        rig.feed(*LABELS)
        topic, lost = [], lose_write(number, store := open_store(config), redis)
        with closing(store), suppress(UnavailableError):
            give(config, store, COMMANDS[command](config), topic.extend)
        rig.commands = partial(list, list(map(encode, topic)))
        rig.feed()
        assert rig.counts() == {"ham": 1, "spam": 1}, number
        rig.store.close()
        if not lost:
            break
    assert number >= 4


@pytest.mark.slow
def test_a_worker_takes_its_command_up_again_at_once(redis):
    rig = Rig(config := configured(redis.url, feedback={}))
    rig.feed(*LABELS)
    rig.worker.commands.load([replace(COMMANDS["retract"](config), until=time.time())])
    lose_write(1, rig.store, redis)
    with pytest.raises(UnavailableError, match="may have lost writes"):
        rig.worker.maintain()
    rig.worker.maintain()
    assert rig.counts() == {"ham": 1, "spam": 1}


@pytest.mark.slow
def test_a_worker_that_finds_a_loss_takes_back_the_decisions_that_it_served(redis):
    feedback = {"assume": {"spam": "spam"}, "window": "100s"}
    model = {"classes": ["ham", "spam"], "fallback": "spam"}
    rig = Rig(configured(redis.url, feedback=feedback, model=model))
    dump, journal = redis.dump(), rig.beside("streamnb.journal")
    rig.feed({"id": "a", "text": "a"})
    redis.restart(dump)
    journal.status = lambda: SourceStatus(losses=1)
    journal.feed(*rig.messages["journal"])
    [entry] = decode_entries(rig.store.rows(ENTRIES)).values()
    assert entry.decided.decision == "spam"
