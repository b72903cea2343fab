"""Giving a command: to the commands topic, for every model of the stream, and to this store."""

from streamnb.config import Config
from streamnb.errors import StreamnbError
from streamnb.ledger.commands import Command
from streamnb.ledger.entry import encode
from streamnb.ledger.undoing import Survey, give
from streamnb.stores.protocol import Store
from streamnb.transports.kafka import CommandsTopic


def issue(
    config: Config, store: Store, command: Command, *, is_deployed: bool, dry_run: bool
) -> tuple[Survey, list[str]]:
    """Returns what the command found, and why it is not in the commands topic, if it should be."""
    problems: list[str] = []

    def publish(commands: list[Command]) -> None:
        try:
            topic = CommandsTopic(config)
            for one in (one for one in commands if not one.keys):
                one.ends = topic.ends
            topic.write({one.id: encode(one) for one in commands})
        except StreamnbError as error:
            why = f"no other model will know of this until a worker has published it: {error}"
            problems.append(why)

    return give(config, store, command, publish if is_deployed else None, dry_run=dry_run), problems
