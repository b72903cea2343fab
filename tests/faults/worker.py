"""`streamnb` with traps and witnesses put in from outside, so that the product needs no hooks.

A trap is a symbolic link `trap-POINT` in the working folder. The first worker to reach that point
takes the link and does what its target says. A witness prints a line when a path of recovery runs.
"""

import os
import signal
import sys
from contextlib import suppress
from hashlib import sha1
from pathlib import Path

import confluent_kafka
import kafka
import psycopg
import redis

from streamnb.cli import main
from streamnb.errors import ConflictError
from streamnb.replica.writer import Writer
from streamnb.stores.postgres.connection import Connection
from streamnb.stores.redis import link, scripts
from streamnb.stores.redis.store import RedisStore
from streamnb.stores.sql import SqlStore
from streamnb.stores.sqlite.store import SqliteStore
from streamnb.transports.kafka.checkpoints import Checkpoints
from streamnb.transports.kafka.confluent.producer import ConfluentProducer
from streamnb.transports.kafka.kafka_python.producer import PythonProducer
from streamnb.transports.kafka.outbox import Outbox
from streamnb.worker import pipeline


def witness(fact):
    sys.stderr.write(f"witness: {fact}\n")
    sys.stderr.flush()


def reach(point, error=redis.ConnectionError):
    trap = Path(f"trap-{point}")
    with suppress(FileNotFoundError):
        action = trap.readlink().name
        trap.rename(f"sprung-{os.getpid()}")
        witness(f"sprung at {point}")
        if action == "hang up":
            raise error("Connection closed by server.")
        os.kill(os.getpid(), signal.Signals[action])


def around(owner, name):
    """Put a function in the place of `owner.name`. It is given the original first."""

    def install(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))

    return install


def watch_the_store():
    @around(pipeline.Pipeline, "process")
    def _(process, self, runs, **how):
        if any(run.offsets and run.offsets[0] < run.learn_from for run in runs):
            witness("passed over what was learned")
        return process(self, runs, **how)

    @around(pipeline.Pipeline, "_commit")
    def _(commit, self, plan, *given):
        tests = commit(self, plan, *given)
        if plan.needs_lock:
            reach("after-store")
        return tests

    @around(Writer, "transaction")
    def _(transaction, self, *inputs):
        if inputs:  # With a ledger, the batch's new events are remembered by now.
            reach("before-lock")
        return transaction(self, *inputs)


def watch_the_commits():
    def watched(commit, self, previous, head, rows, edit, moves):
        if moves:
            reach("before-store")
        try:
            commit(self, previous, head, rows, edit, moves)
        except ConflictError as refusal:
            witness(f"refused by the {'position' if 'position' in str(refusal) else 'head'}")
            raise

    for store in (RedisStore, SqlStore):
        around(store, "commit")(watched)

    @around(SqliteStore, "_set_head")
    def _(set_head, *given):
        set_head(*given)
        reach("in-store")  # All is written, and nothing is committed.


def watch_the_replies():
    @around(link, "_ask")
    def _(ask, connection, command):
        if command[0] == "EVAL":
            witness("sent a script")
        reply = ask(connection, command)
        if command[:2] == ("EVALSHA", scripts.load("commit").digest):
            reach("store-reply")
        return reply

    @around(Connection, "execute")
    def _(execute, self, query, *values):
        reply = execute(self, query, *values)
        if query.startswith("INSERT INTO heads"):
            self.is_committing = True
            reach("in-store")  # Its transaction is open, and keeps every other writer out.
        elif query == "COMMIT" and vars(self).pop("is_committing", False):
            reach("store-reply", psycopg.OperationalError)
        return reply

    @around(Writer, "_landed")
    def _(landed, *given):
        if found := landed(*given):
            witness("found that its write had landed")
        return found

    @around(Writer, "open")
    def _(load, self):
        load(self)
        witness("loaded the model")


def watch_the_messages():
    # A commit of nothing but a summary, or of offsets past markers, would leave nothing to recover.
    worth_a_trap = set()

    @around(pipeline, "report_on")
    def _(report_on, *given):
        report = report_on(*given)
        if report.outcomes["scored"]:
            worth_a_trap.update(("after-acks", "mid-transaction"))
            reach("after-publish")
        return report

    @around(Outbox, "deliver")
    def _(deliver, *given):
        try:
            deliver(*given)
        finally:
            worth_a_trap.clear()

    def reach_if_worth_it(point):
        if point in worth_a_trap:
            reach(point)

    def after_flush(flush, self):
        flush(self)
        reach_if_worth_it("after-acks")

    def before_commit(commit, *given):
        reach_if_worth_it("mid-transaction")  # The offsets are in it, and it is still open.
        commit(*given)

    class Producer(confluent_kafka.Producer):
        """Unlike the C type, this can be patched."""

    confluent_kafka.Producer = Producer
    for own, theirs in ((PythonProducer, kafka.KafkaProducer), (ConfluentProducer, Producer)):
        around(own, "flush")(after_flush)
        around(theirs, "commit_transaction")(before_commit)


def watch_the_checkpoints():
    @around(Checkpoints, "_note")
    def _(note, self, commits):
        note(self, commits)
        if commits:
            reach("after-offsets")

    @around(Checkpoints, "abandon")
    def _(abandon, self):
        witness("abandoned its messages")
        abandon(self)


def switch_off_the_position_check():
    @around(scripts, "load")
    def _(load, name):
        source = load(name).source.replace(b"refuse('position'", b"-- refuse('position'")
        return scripts.Script(source, sha1(source).hexdigest())


def instrumented_main(arguments):
    watch_the_store()
    watch_the_commits()
    watch_the_replies()
    watch_the_messages()
    watch_the_checkpoints()
    if os.environ.get("NO_POSITION_CHECK"):
        switch_off_the_position_check()
    main(arguments)
