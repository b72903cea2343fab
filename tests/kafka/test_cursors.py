"""Learning resumes from the store's position, and publishing from the group's offset."""

from itertools import permutations

import pytest
from kafka import OffsetAndMetadata, TopicPartition

from streamnb.errors import ConflictError, UnavailableError, UnsafeError
from streamnb.stores import open_store
from streamnb.stores.protocol import Edit, Head
from streamnb.transports.kafka.recovery import recover
from tests.kafka.rig import CLIENTS, config_with, numbered
from tests.servers.support import wait_until

WAY_ON = "`streamnb import`.*`streamnb recover`"


def empty_store():
    return open_store(config_with({}, store={"url": "memory://"}))


def test_a_batch_that_was_learned_but_never_published_is_only_published(rig):
    rig.produce(numbered(0, 10))
    echo = rig.echo()
    runs = echo.next_runs()
    rig.store.advance(echo.transport.moves(runs, 0))
    echo.transport.close()
    assert rig.committed() == 0

    after = rig.echo().drain()
    assert after.learned == numbered(runs[0].end, 10)
    assert rig.output() == numbered(0, 10)


def test_a_store_found_behind_the_group_learns_again_and_publishes_nothing(rig):
    rig.produce(numbered(0, 10))
    rig.echo().drain()
    rig.set_position(4)
    echo = rig.echo()
    echo.handle(echo.next_runs(2))
    echo.transport.flush()
    assert rig.committed() == 10
    echo.drain()
    assert (echo.learned, echo.published) == (numbered(4, 10), [])
    assert echo.transport.status().losses == 1


def test_a_loss_is_noticed_while_idle(rig):
    rig.produce(numbered(0, 10))
    echo = rig.echo(drain=False)
    echo.until_learned(10)
    rig.set_position(7)
    echo.until_learned(13)
    assert echo.learned[10:] == numbered(7, 10)
    assert echo.published == numbered(0, 10)
    assert echo.transport.status().losses == 1


def test_a_retry_offers_the_same_records_wherever_the_position_went(rig):
    rig.produce(numbered(0, 10))
    echo = rig.echo()
    echo.handle(echo.next_runs(4))
    runs = echo.next_runs(4)
    echo.transport.retry(runs)
    assert echo.next_runs(4) == runs

    rig.set_position(9)
    echo.transport.retry(runs)
    [run] = echo.next_runs(4)
    assert (run.values, run.learn_from, run.publish_from) == (runs[0].values, 9, 4)
    assert echo.transport.moves([run], 4) == {}
    assert echo.transport.status().losses == 0

    rig.set_position(2)
    echo.transport.retry([run])
    echo.drain()
    assert echo.learned == numbered(0, 4) + numbered(2, 10)
    assert rig.output() == numbered(0, 10)
    assert echo.transport.status().losses == 1


def test_a_store_emptied_under_a_running_worker_is_a_conflict(rig):
    echo = rig.echo(drain=False)
    echo.until_placed()
    echo.store = empty_store()
    echo.transport.retry([])
    with pytest.raises(ConflictError):
        echo.step()


def test_latest_begins_at_the_end_or_at_the_groups_offset(rig):
    rig.produce(numbered(0, 5))
    assert rig.echo(start="latest").drain().learned == []
    assert rig.position().offset == rig.committed() == 5

    rig.produce(numbered(5, 8))
    echo = rig.echo(start="latest")
    echo.store = empty_store()
    echo.store.commit(None, Head.first(), {}, Edit(), {})
    assert echo.drain().learned == echo.published == numbered(5, 8)


def test_without_the_groups_offset_publishing_resumes_from_the_store(rig):
    rig.produce(numbered(0, 5))
    rig.echo().drain()
    rig.server.admin.delete_groups([rig.kafka["group_id"]])
    assert rig.committed() is None
    rig.produce(numbered(5, 8))
    echo = rig.echo().drain()
    assert echo.learned == echo.published == numbered(5, 8)


def test_retention_stops_the_worker_until_recover(rig):
    rig.produce(numbered(0, 3))
    rig.echo().drain()
    rig.produce(numbered(3, 10))
    rig.server.delete_records(rig.topic, 0, below=7)
    echo = rig.echo()
    with pytest.raises(UnsafeError, match=f"offset 3.*below 7.*{WAY_ON}"):
        echo.drain()
    echo.transport.close()

    echo = rig.echo()
    [line] = recover(rig.config(), rig.store)
    assert "up to 4 records are beyond reach" in line
    assert recover(rig.config(), rig.store) == [f"{rig.stream}: left at offset 7"]
    assert echo.drain().learned == echo.published == numbered(7, 10)


def test_retention_overtaking_a_running_worker_stops_it(rig):
    small_fetches = {"max.partition.fetch.bytes": 1000}
    if rig.kafka["client"] == "confluent":
        small_fetches["queued.min.messages"] = 1
    echo = rig.echo(drain=False, settings=small_fetches)
    echo.until_placed()
    rig.produce([b"x" * 20_000] * 20)
    rig.server.delete_records(rig.topic, 0, below=19)
    with pytest.raises(UnsafeError, match="below 19"):
        echo.until_learned(20)


def test_a_topic_made_again_stops_the_worker_until_recover(rig):
    rig.produce(numbered(0, 3))
    echo = rig.echo(drain=False)
    echo.until_learned(3)
    rig.server.delete_topics([rig.topic])
    rig.server.create_topics([rig.topic])
    rig.produce(numbered(10, 16))
    with pytest.raises(UnsafeError, match=f"deleted and made again.*{WAY_ON}"):
        wait_until(lambda: echo.step() and False, ignoring=UnavailableError)
    assert echo.learned == numbered(0, 3)
    echo.transport.close()  # Which commits an offset of the old topic.

    echo = rig.echo()
    with pytest.raises(UnsafeError, match="deleted and made again"):
        echo.drain()
    echo.transport.close()
    echo = rig.echo()
    assert "the topic was made again" in recover(rig.config(), rig.store)[0]
    assert rig.committed() in (0, None)
    assert echo.drain().learned == echo.published == numbered(10, 16)


def test_offsets_past_the_end_stop_the_worker_and_recover_doubles_nothing(rig):
    rig.produce(numbered(0, 3))
    rig.echo().drain()
    rig.set_position(8)
    offsets = {TopicPartition(rig.topic, 0): OffsetAndMetadata(8)}
    rig.server.admin.alter_group_offsets(rig.kafka["group_id"], offsets)
    echo = rig.echo()
    with pytest.raises(UnsafeError, match="offset 8, but now ends at 3"):
        echo.drain()
    echo.transport.close()
    recover(rig.config(), rig.store)
    assert rig.position().offset == rig.committed() == 3


def test_recover_of_an_empty_store_learns_everything_and_publishes_nothing(rig):
    rig.produce(numbered(0, 3))
    rig.echo().drain()
    echo = rig.echo(start="latest")
    echo.store = empty_store()
    echo.store.commit(None, Head.first(), {}, Edit(), {})
    assert "no position was stored" in recover(rig.config(), echo.store)[0]
    assert (echo.drain().learned, echo.published) == (numbered(0, 3), [])


def test_either_client_goes_on_from_the_other(new_rig):
    rig = new_rig()
    for number, client in enumerate(["kafka-python", "confluent", "kafka-python"]):
        rig.produce(numbered(number, number + 1))
        rig.echo(client=client).drain()
    assert rig.output() == numbered(0, 3)


def test_either_client_publishes_what_the_other_only_learned(new_rig):
    for first, second in permutations(CLIENTS):
        rig = new_rig()
        rig.produce(numbered(0, 3))
        rig.echo(client=first).drain()
        rig.produce(numbered(3, 6))
        rig.set_position(6)
        assert rig.echo(client=second).drain().learned == []
        assert rig.output() == numbered(0, 6)
