"""Rebalances, evictions, failed transactions and outages lose nothing and double nothing."""

import time
from contextlib import ExitStack
from threading import Thread

import pytest

from streamnb.errors import UnavailableError
from streamnb.transports.kafka import outbox
from streamnb.transports.kafka.failures import OutOfRangeError, RebalancedError
from tests.kafka.rig import CLIENTS, DELIVERIES, numbered
from tests.servers.support import wait_until

QUICK = {"heartbeat.interval.ms": 100}


@pytest.mark.covering
def test_workers_joining_and_leaving_duplicate_nothing(new_rig, client, delivery):
    rig = new_rig(client=client, delivery=delivery, partitions=4, settings=QUICK)
    values = numbered(0, 6000)
    rig.produce(values)
    first, second = rig.echo(), rig.echo()
    first.until_learned(1)
    with first.running(limit=5, pause=0.02), second.running(limit=5, pause=0.02):
        wait_until(lambda: len(first.transport.status().lag) == 2 and second.learned)
    third = rig.echo().drain()

    assert third.learned
    assert sorted(first.learned + second.learned + third.learned) == sorted(values)
    assert sorted(rig.output()) == sorted(values)
    assert first.outages == second.outages == []


@pytest.mark.long
@pytest.mark.parametrize("topics", [1, 2])
def test_a_group_may_change_its_client_a_worker_at_a_time(new_rig, client, delivery, topics):
    rig = new_rig(client=client, delivery=delivery, partitions=4, settings=QUICK)
    inputs = [rig.topic, new_rig().topic][:topics]
    rig.produce(values := numbered(0, 6000))
    [other] = {*CLIENTS} - {client}
    first, second = (rig.echo(client=one, input_topics=inputs) for one in (client, other))
    first.until_learned(1)
    with first.running(limit=5, pause=0.02), second.running(limit=5, pause=0.02):
        wait_until(lambda: len(first.transport.status().lag) < 4 and second.learned)
    third = rig.echo(client=other, input_topics=inputs).drain()

    assert sorted(first.learned + second.learned + third.learned) == sorted(values)
    assert sorted(rig.output()) == sorted(values)


def test_draining_workers_leave_nothing_unread(new_rig, client):
    rig = new_rig(client=client, partitions=2, settings=QUICK)
    rig.produce(numbered(0, 1000))
    echoes = [rig.echo() for _ in range(3)]
    with ExitStack() as stack:
        threads = [stack.enter_context(echo.running(limit=10, pause=0.01)) for echo in echoes]
        wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert sorted(rig.output()) == sorted(numbered(0, 1000))


def test_records_that_come_just_before_a_rebalance_are_all_read(new_rig):
    """A client must not count its notice of a partition's end as a record."""
    rig = new_rig(client="confluent", settings=QUICK)
    rig.produce(numbered(0, 5))
    first, second = rig.echo(drain=False), rig.echo(drain=False)
    first.until_placed()
    for _ in range(3):  # Only a notice that is already waiting when a read begins is miscounted.
        time.sleep(0.5)
        first.step()
    rig.produce(numbered(5, 10))
    second.until(lambda: second.transport.status().ready)
    first.until(lambda: b"9" in first.learned)
    assert first.learned == first.published == numbered(0, 10)


def test_a_leader_assigns_its_topic_though_the_first_metadata_was_asked_for_without_it(new_rig):
    echo = new_rig(client="kafka-python").echo(drain=False)
    consumer = echo.transport._consumer
    cluster = consumer._consumer._cluster
    request, early = cluster.metadata_request, [cluster.metadata_request()]
    cluster.metadata_request = lambda: early.pop() if early else request()
    echo.until(lambda: consumer.joined)
    assert consumer._held
    assert not early


def test_a_worker_reads_on_after_its_client_asked_for_an_offset_out_of_range(rig):
    rig.produce(numbered(0, 5))
    echo = rig.echo(drain=False)
    echo.until_learned(5)
    echo.transport._consumer.seek((rig.topic, 0), 99)
    rig.produce(numbered(5, 10))
    echo.until_learned(10)
    assert echo.learned == echo.published == numbered(0, 10)


def test_a_client_can_close_just_after_an_offset_out_of_range(new_rig):
    """librdkafka aborts the process if it is closed while a new subscription waits its turn."""
    rig = new_rig(client="confluent")
    rig.produce(numbered(0, 5))
    # With two topics, a rebalance takes every partition away, and the subscription waits for that.
    echo = rig.echo(drain=False, input_topics=[rig.topic, new_rig().topic])
    echo.until_learned(5)
    consumer = echo.transport._consumer
    consumer.seek((rig.topic, 0), 99)
    with pytest.raises(OutOfRangeError):
        wait_until(lambda: consumer.read(1).clear(), interval=0)
    echo.transport.close()
    rig.produce(numbered(5, 10))
    assert rig.echo().drain().learned == numbered(5, 10)


def test_a_worker_with_no_partition_is_ready_though_it_seldom_polls(rig):
    first, second = (rig.echo(drain=False, settings=QUICK) for _ in range(2))
    first.until_placed()
    with first.running():
        wait_until(lambda: (second.step(), second.transport.status().ready)[1], interval=0.3)
        assert second.transport.status().lag == {}


def test_an_evicted_worker_cannot_commit_its_transaction(rig):
    impatient = QUICK | {"session.timeout.ms": 1000, "max.poll.interval.ms": 1000}
    rig.produce(numbered(0, 10))
    zombie = rig.echo(drain=False, delivery="exactly_once", settings=impatient)
    runs = zombie.next_runs(4)
    heir = rig.echo(delivery="exactly_once", settings=QUICK).drain()
    assert heir.published == numbered(0, 10)

    zombie.transport.publish("predictions", runs[0].values)
    zombie.transport.done(runs, {})
    rig.produce([b"10"])
    zombie.until(lambda: rig.committed() == 11)
    wait_until(lambda: b"10" in rig.output())
    assert rig.output() == numbered(0, 11)


def test_after_a_failed_transaction_its_records_come_again(rig):
    rig.produce(numbered(0, 10))
    echo = rig.echo(delivery="exactly_once")
    runs = echo.next_runs(4)
    moves = echo.transport.moves(runs, 0)
    rig.store.advance(moves)
    echo.transport.publish("predictions", runs[0].values)
    echo.transport.publish("metrics", [b"{}"])
    transactions = rig.server.admin.list_transactions().values()
    ids = [one.transactional_id for of_broker in transactions for one in of_broker]
    [own] = [name for name in ids if name.startswith(rig.kafka["group_id"])]
    with rig.server.producer(transactional_id=own) as usurper:
        usurper.init_transactions()

    def finish():
        echo.transport.done(runs, moves)
        echo.transport.flush()

    with pytest.raises(UnavailableError):
        finish()
    assert rig.committed() == 0

    echo.drain()
    assert echo.learned == numbered(4, 10)
    assert rig.output() == numbered(0, 10)
    assert rig.output("metrics") == [b"{}"]


def test_workers_wait_out_a_broker_crash(new_rig, kafka_server):
    """Every kind of worker at once, since a restart is slow."""
    rigs = [new_rig(client=one, delivery=way) for one in CLIENTS for way in DELIVERIES]
    values = numbered(0, 300)
    for rig in rigs:
        rig.produce(values)
    echoes = [rig.echo(drain=False) for rig in rigs]
    leavers = [new_rig(client=one).echo(drain=False) for one in CLIENTS]
    for leaver in leavers:
        leaver.until_placed()
    with ExitStack() as stack:
        for echo in echoes:
            stack.enter_context(echo.running(limit=5, pause=0.05))
        wait_until(lambda: all(echo.learned for echo in echoes))
        with ExitStack() as held:  # A lone broker may leave a transaction hanging as it ends it.
            for echo in echoes:
                held.enter_context(echo.stepping)
            kafka_server.await_ended_transactions()
            kafka_server.kill()
        try:
            closers = [Thread(target=leaver.transport.close, daemon=True) for leaver in leavers]
            for closer in closers:
                closer.start()
            wait_until(lambda: not any(closer.is_alive() for closer in closers), "them to close")
            wait_until(lambda: not any(echo.transport.status().ready for echo in echoes))
            wait_until(lambda: all(echo.outages for echo in echoes))
        finally:
            kafka_server.start()
        wait_until(lambda: all(echo.transport.status().ready for echo in echoes), timeout=60)
        wait_until(lambda: all(rig.committed() == 300 for rig in rigs), timeout=60, interval=0.2)

    for rig, echo in zip(rigs, echoes, strict=True):
        assert echo.learned == values
        output = rig.output()
        assert set(output) == set(values)
        assert rig.kafka["delivery"] == "at_least_once" or output == values


def test_a_last_transaction_that_the_group_refuses_is_not_left_open(rig, monkeypatch):
    def refuse():
        raise RebalancedError("the group has moved on")

    rig.produce([b"1"])
    echo = rig.echo(delivery="exactly_once", settings={"transaction.timeout.ms": 600_000})
    runs = echo.next_runs()
    monkeypatch.setattr(echo.transport._checkpoints, "take_if_due", lambda: None)
    monkeypatch.setattr(echo.transport._consumer, "membership", refuse)
    echo.handle(runs)
    echo.transport.close()
    wait_until(lambda: rig.server.end_offsets(rig.kafka["predictions_topic"]) == {0: 2})
    assert rig.output() == []


def test_a_worker_that_is_behind_commits_each_batch_after_its_next_read(rig, monkeypatch):
    rig.produce([b"%d" % number for number in range(4)])
    echo, commits = rig.echo(delivery="at_least_once"), []
    runs = echo.next_runs(limit=1)
    monkeypatch.setattr(outbox, "UNSENT_BYTES", 1)
    monkeypatch.setattr(echo.transport._consumer, "commit_soon", commits.append)
    echo.handle(runs)
    assert not commits
    echo.next_runs(limit=1)
    assert [commit.offset for some in commits for commit in some.values()] == [1]
