"""Where a model is kept: in Redis, in a SQLite file, or in memory."""

import re

from streamnb.config import Config
from streamnb.errors import ConfigError
from streamnb.stores.protocol import Store


def open_store(config: Config, *, create: bool = True) -> Store:
    """Open the config's model in the config's store.

    Without `create`, a SQLite file that does not exist is not made, and reads as an empty store,
    and a Redis user need not have the right to write.
    """
    scheme, separator, place = config.store.url.get_secret_value().strip().partition("://")
    scheme = scheme.lower() if separator else ""
    # Drivers are imported late, so that a command pays only for the one it uses.
    if re.fullmatch(r"unix|rediss?(\+sentinel|\+cluster)?", scheme):
        from streamnb.stores.redis.store import RedisStore

        return RedisStore(config.store, config.model.name, writer=create)

    from streamnb.stores.sqlite.store import SqliteStore

    if scheme == "memory" and not place:
        return SqliteStore(None, config.model.name)
    if scheme == "sqlite" and place.startswith("/") and place.strip("/"):
        return SqliteStore(config.folder / place[1:], config.model.name, create=create)
    # The URL is not shown: a mistyped one may still hold a password.
    raise ConfigError(
        "store.url: expected sqlite:///relative.db, sqlite:////absolute.db, memory://, "
        "redis[s]://, redis[s]+sentinel://, redis[s]+cluster:// or unix://"
    )
