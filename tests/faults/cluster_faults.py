"""The faults that take three brokers, or a network that can be cut."""

import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import confluent_kafka

from tests.faults.faults import kill, move_on
from tests.servers.proxy import WAYS, Proxy

_DIRECTIONS = {"out": WAYS[:1], "back": WAYS[1:], "both ways": WAYS}


def change_leaders(trials):
    trials[0].server.change_leaders()


def rolling_restart(trials):
    for node in trials[0].server.nodes:
        _do_without(trials, node, crash=False)


def lose_the_coordinator(trials):
    leader = trials[0].until(trials[0].server.coordinator, "the coordinator")
    _do_without(trials, leader, crash=True)


def kill_while_ending_a_transaction(trials):
    groups = tuple(f"{trial.site.config.group_id}-" for trial in trials)

    def ending():
        for node, listed in trials[0].server.admin.list_transactions().items():
            if any(
                one.state.value.startswith("Prepare") and one.transactional_id.startswith(groups)
                for one in listed
            ):
                return node
        return None

    _do_without(trials, trials[0].until(ending, "a worker's transaction to be ending"), crash=True)


SHARED = [change_leaders, rolling_restart, lose_the_coordinator, kill_while_ending_a_transaction]


def _do_without(trials, node, *, crash):
    """The workers must get on while the broker is away."""
    trials[0].server.end_node(node, crash=crash)
    try:
        for trial in trials:
            move_on(trial)
    finally:
        trials[0].server.start_node(node)


def mislead_the_coordinator(trial):
    """It sets no session time-outs, so the group waits for a dead member as long as it may.

    The same race may instead leave it refusing every group. The workers must then get on as soon
    as the groups move to another broker, and the race is run again.
    """
    cluster, wide = trial.server, f"{trial.topic}.wide"
    cluster.create_topics([wide], 20)
    settings = {"bootstrap.servers": cluster.address(), "group.id": wide, "log_level": 0}
    offsets = [confluent_kafka.TopicPartition(wide, number, 0) for number in range(20)]
    with closing(confluent_kafka.Consumer(settings)) as filler:  # It makes a load take seconds.
        for number in range(1, 20_001):
            filler.commit(offsets=offsets, asynchronous=number % 200 > 0)

    def misled_and_serving():
        state = cluster.interrupt_a_load_of_the_offsets()
        if state == "FAILED":
            print(f"{trial.name}: the coordinator refuses every group", flush=True)
            cluster.move_the_coordinator()
        if state != "ACTIVE":
            move_on(trial)
        return state == "ACTIVE"

    trial.until(misled_and_serving, "the broker to be misled")
    trial.running.pop().kill()


def add_a_partition(trial):
    count = len(trial.server.end_offsets(trial.topic))
    trial.server.admin.create_partitions({trial.topic: count + 1})
    trial.until(lambda: trial.server.end_offsets(trial.topic).get(count), "traffic on it")
    trial.catch_up()


def cut_off_kafka(trial, ways):
    cluster, names = trial.server, ("SECURITY_PROTOCOL", "SASL_USERNAME", "SASL_PASSWORD")
    login = dict(zip(names, ("PLAINTEXT", "", ""), strict=True))
    variables = login | {"BOOTSTRAP_SERVERS": cluster.address("PROXIED")}
    named = {f"STREAMNB_KAFKA__{name}": value for name, value in variables.items()}
    with cluster.proxies_lock, _newcomer(trial, **named) as worker, ExitStack() as stack:
        for proxy in cluster.proxies:
            stack.enter_context(proxy.cut(ways))
        trial.until(lambda: worker.waits_for("kafka"), "it to wait for Kafka")
        move_on(trial)  # The others take its partitions over.


def cut_off_redis(trial, ways):
    with closing(Proxy(trial.redis.port)) as proxy:
        url = f"redis://{proxy.address}?socket_timeout=2&socket_connect_timeout=2"
        with _newcomer(trial, STREAMNB_STORE__URL=url) as worker, proxy.cut(ways):
            trial.until(lambda: worker.waits_for("store"), "it to wait for the store")
            time.sleep(1)


@contextmanager
def _newcomer(trial, **variables):
    """A worker that holds a partition before the block, and is at work again after it."""
    worker = trial.start_worker(**variables)
    trial.until(lambda: " took " in worker.log and worker.ready, "the newcomer to get a partition")
    yield worker
    trial.until(lambda: worker.ready, "it to be ready again")
    move_on(trial)
    trial.running.remove(worker)
    trial.site.stop(worker)


def faults_for(trial):
    """The direction of each cut is drawn by the seed."""
    faults = {"add_a_partition": add_a_partition, "kill": partial(kill, point="after-store")}
    for cut in (cut_off_kafka, cut_off_redis):
        direction = trial.draw.choice(list(_DIRECTIONS))
        faults[f"{cut.__name__}, {direction}"] = partial(cut, ways=_DIRECTIONS[direction])
    return faults
