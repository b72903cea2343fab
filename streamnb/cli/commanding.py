"""What the command lines share that give a command, or that restore a store which lacks some."""

from contextlib import closing, suppress

from streamnb.cli.options import ConfigFile
from streamnb.cli.printing import say
from streamnb.config import Config
from streamnb.errors import StreamnbError
from streamnb.ledger import issuing
from streamnb.ledger.commands import Command, Commands
from streamnb.ledger.entry import encode
from streamnb.ledger.undoing import Survey, carry_out_due
from streamnb.positions import has_read_topics
from streamnb.replica.replica import Replica
from streamnb.replica.writer import Writer
from streamnb.stores import open_store
from streamnb.stores.protocol import Store
from streamnb.transports.kafka import CommandsTopic


def issue(
    file: ConfigFile, config: Config, command: Command, *, dry_run: bool
) -> tuple[Survey, list[str]]:
    """As `issuing.issue`. A store that has never read a topic only gets a note of its problems."""
    with closing(open_store(config, create=not dry_run)) as store:
        is_deployed = file.is_deployed(config, store)
        found, problems = issuing.issue(
            config, store, command, is_deployed=is_deployed, dry_run=dry_run
        )
        if problems and store.head() and not has_read_topics(store.positions()):
            say(f"Note: {'; '.join(problems)}.")
            return found, []
        return found, problems


def catch_up(file: ConfigFile, config: Config, store: Store, own: Command | None = None) -> None:
    """Have a store that was restored or started anew obey every command so far, and note `own`."""
    commands, values = Commands(config, store), None
    commands.load([own] if own else [])
    if file.is_deployed(config, store):
        with suppress(StreamnbError):  # The first worker to start does the same.
            values = (topic := CommandsTopic(config)).read()
            if own and not config.model.shadow:
                topic.write({own.id: encode(own)})
    commands.hear(values)
    carry_out_due(Writer(Replica(config, store)), commands)


def published(file: ConfigFile, config: Config, store: Store) -> list[bytes]:
    """The records of the commands topic, if that can be read."""
    with suppress(StreamnbError):
        if file.is_deployed(config, store):
            return CommandsTopic(config, create=False).read()
    return []


def fail_on(problems: list[str]) -> None:
    if problems:
        raise StreamnbError("; ".join(problems))
