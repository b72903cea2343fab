"""`streamnb recover`: the way on after a worker has stopped rather than corrupt the model."""

from contextlib import closing

from streamnb.cli.options import DEFAULT_CONFIG, ConfigOption, StoreOption, configure
from streamnb.errors import printable


def command(config_path: ConfigOption = DEFAULT_CONFIG, store_url: StoreOption = None) -> None:
    """Let stopped workers go on. They learn what the topics still hold and the store lacks."""
    from streamnb.replica.replica import Replica
    from streamnb.replica.writer import Writer
    from streamnb.stores import open_store
    from streamnb.transports.kafka import KafkaTransport

    config = configure(config_path, store_url)
    with (
        closing(open_store(config)) as store,
        closing(KafkaTransport(config, store, drain=True)) as kafka,
    ):
        Writer(Replica(config, store)).open()
        lines = kafka.recover()
    for line in [*lines, "Start the workers with `streamnb run`."]:
        print(printable(line))
