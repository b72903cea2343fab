"""The faults. Each does its harm to a trial, and waits for proof that the recovery ran."""

import signal
from contextlib import ExitStack, contextmanager
from functools import partial

import redis

from tests.faults.trial import PARTITIONS
from tests.servers.support import wait_until

PASSED_OVER = "witness: passed over what was learned"
LOST_WRITES = "the store has lost writes"
LOST_PARTITIONS = "info    lost "
WAY_ON = ("`streamnb import", "`streamnb recover`")
FIRST = "flush_and_recover"
"""It must precede the other faults, after which the topics may lack some of what the store has."""


def kill(trial, point):
    # Past the store's write and short of the offsets', the next owner must not learn them again.
    between = point in ("after-store", "mid-transaction")
    with trial.proving(" took ", *[PASSED_OVER] * between):
        trial.spring(point, "SIGKILL").ends_with(-signal.SIGKILL)
        trial.start_worker()


def pause(trial, point):
    signs = {
        "before-lock": "witness: refused by the position",
        "before-store": "witness: refused by the head",
    }
    with trial.proving(LOST_PARTITIONS, signs.get(point, "witness: abandoned its messages")):
        outlive_the_session(trial, point)


def outlive_the_session(trial, point):
    """A zombie: it sleeps until the others have done its work, and then goes on where it was."""
    zombie = trial.spring(point, "SIGSTOP")
    move_on(trial)
    zombie.signal(signal.SIGCONT)


def stop_a_zombie(trial):
    """Its last commit is refused, as in a rolling restart that finds it in mid-rebalance."""
    zombie = trial.spring("after-publish", "SIGSTOP")
    trial.running.remove(zombie)
    zombie.signal(signal.SIGTERM)
    move_on(trial)
    zombie.signal(signal.SIGCONT)
    assert "stopped at model version" in zombie.ends_with(0).log


def rebalance(trial):
    with trial.proving(" gave up "):
        newcomer = trial.start_worker()
        trial.until(lambda: " took " in newcomer.log, "the newcomer to get a partition")
    log = newcomer.log
    assert log.index("loaded the model") < log.index(" took ")
    with trial.proving(" took "):
        trial.site.stop(trial.running.pop(trial.draw.randrange(len(trial.running))))


def stop_all(trial):
    leaving, trial.running = trial.running, []
    trial.site.stop(*leaving)


def lose_a_reply(trial):
    with trial.proving("witness: found that its write had landed"):
        trial.spring("store-reply", "hang up")


def flush_scripts(trial):
    with trial.proving("witness: sent a script"):
        trial.redis.call("SCRIPT FLUSH")


def fill_redis(trial):
    with trial.proving("it is full"):
        trial.redis.call("CONFIG SET", "maxmemory", 1)
    trial.until(lambda: any(one.waits_for("store") for one in trial.running), "one to wait")
    trial.redis.call("CONFIG SET", "maxmemory", 0)


def restart_redis(trial):
    trial.redis.call("CLIENT PAUSE", 60_000, "WRITE")  # So that the dump lacks nothing.
    trial.redis.stop()
    trial.until(lambda: all(one.waits_for("store") for one in trial.running), "all to wait")
    trial.redis.start()


def restore_an_older_dump(trial):
    dump = trial.store.dump()
    move_on(trial)
    with trial.proving(LOST_WRITES):
        trial.store.restart(dump)


def blackout(trial):
    """No worker survives to remember how far the store had got."""
    dump = trial.store.dump()
    move_on(trial)
    with trial.proving(LOST_WRITES):
        while trial.running:
            trial.running.pop().kill()
        trial.store.restart(dump)
        trial.heal()


def fail_over(trial):
    """To a replica that lacks the last writes."""
    old, sentinel = trial.redis, trial.sentinel
    new = trial.new_redis(f"replicaof 127.0.0.1 {old.port}")
    trial.until(lambda: new.call("INFO")["master_link_status"] == "up", "the replica")
    sentinel.call("SENTINEL", "RESET", "main")  # It forgets the primaries killed earlier.
    trial.until(lambda: sentinel.call("INFO")["master0"]["slaves"], "Sentinel to see the replica")
    password = new.call("CONFIG GET", "masterauth")["masterauth"]
    new.call("CONFIG SET", "masterauth", "wrong")
    old.call("CLIENT KILL", "TYPE", "replica")
    move_on(trial)
    with trial.proving(LOST_WRITES):
        old.kill()
        promote = partial(sentinel.call, "SENTINEL", "FAILOVER", "main")
        wait_until(promote, "a failover", timeout=60, interval=0.2, ignoring=redis.ResponseError)
    trial.until(lambda: sentinel.call("INFO")["master0"]["address"] == new.address, "its end")
    # Not sooner, since Sentinel hangs up on a replica's clients as it promotes it.
    new.call("CONFIG SET", "masterauth", password)
    trial.redis = new


def flush_and_recover(trial):
    _flush(trial)
    assert "no position was stored" in trial.site.command("recover").stdout


def flush_and_import(trial):
    trial.site.command("export", "snapshot.jsonl")
    move_on(trial)
    _flush(trial)
    with trial.proving(LOST_WRITES):
        trial.site.command("import", "snapshot.jsonl")
        trial.heal()


def rewind(trial):
    """An export and an import, both while the workers write."""
    trial.site.command("export", "snapshot.jsonl")
    move_on(trial)
    with trial.proving(LOST_WRITES):
        trial.site.command("import", "--rewind", "snapshot.jsonl")


def retract(trial):
    rogue = trial.events.rogue
    move_on(trial)
    with trial.traffic.paused():
        trial.withdrawn.add(rogue)
        trial.events.rogue = f"rogue-{len(trial.withdrawn)}"
    move_on(trial)
    assert "labels removed" in trial.site.command("retract", "--labeler", rogue).stdout


def remake_the_topic(trial):
    with trial.traffic.paused():
        trial.deleted += trial.read(trial.topic)
        trial.catch_up()
        trial.server.delete_topics([trial.topic])
        trial.server.create_topics([trial.topic], PARTITIONS)
    _expect_all_to_stop(trial, "deleted and made again")
    assert "the topic was made again" in trial.site.command("recover").stdout


def restart_the_broker(trials):
    """A lone broker is killed."""
    server = trials[0].server
    with _between_commits(trials):
        server.kill()
    try:
        for trial in trials:
            trial.until(lambda t=trial: all(one.waits_for("kafka") for one in t.running), "waiting")
            assert all(one.get("/healthz")[0] == 200 for one in trial.running)
    finally:
        server.start()


@contextmanager
def _between_commits(trials):
    """Transactions may be open, but none is being ended: a lone broker would leave it hanging."""
    with ExitStack() as stack:
        for trial in trials:
            stack.enter_context(trial.traffic.paused())
        for worker in (one for trial in trials if trial.exactly_once for one in trial.running):
            worker.signal(signal.SIGSTOP)
            stack.callback(worker.signal, signal.SIGCONT)
        trials[0].server.await_ended_transactions()
        yield


def move_on(trial):
    """Until events sent from now on are learned and published."""
    wanted = trial.traffic.sent + 101
    trial.traffic.quota = max(trial.traffic.quota, wanted)  # The trickle would take seconds.
    trial.until(lambda: trial.traffic.sent >= wanted, "more events")
    trial.catch_up()


def _flush(trial):
    trial.store.empty()
    _expect_all_to_stop(trial, "is empty")
    trial.start_worker()
    _expect_all_to_stop(trial, "has committed offsets")


def _expect_all_to_stop(trial, cause):
    while trial.running:
        last_line = trial.running.pop().ends_with(1).log.splitlines()[-1]
        assert all(part in last_line for part in (cause, *WAY_ON)), last_line


def faults_for(trial):
    """By name, those that one trial can meet while the others go on."""
    kills = ["before-store", "after-store", "after-publish", "after-acks", "after-offsets"]
    pauses = ["before-lock", "before-store", "after-acks"]
    if trial.exactly_once:
        kills.append("mid-transaction")
        pauses.append("mid-transaction")
    others = [rebalance, stop_all, stop_a_zombie, lose_a_reply, flush_scripts, fill_redis]
    others += [restart_redis, restore_an_older_dump, blackout, fail_over, flush_and_import, rewind]
    others += [flush_and_recover, remake_the_topic, *[retract] * trial.feedback]
    return (
        {f"kill {point}": partial(kill, point=point) for point in kills}
        | {f"pause {point}": partial(pause, point=point) for point in pauses}
        | {fault.__name__: fault for fault in others}
    )
