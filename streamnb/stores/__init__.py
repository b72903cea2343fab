"""Where a model is kept: in Redis, in PostgreSQL, in a SQLite file, or in memory."""

import re

from streamnb.config import Config
from streamnb.errors import ConfigError
from streamnb.stores.protocol import Store


def open_store(config: Config, *, create: bool = True) -> Store:
    """Open the config's model in the config's store.

    Without `create`, a SQLite file or a PostgreSQL schema that does not exist is not made, and
    reads as an empty store, and a server's user need not have the right to write.
    """
    scheme, separator, place = config.store.url.get_secret_value().strip().partition("://")
    scheme = scheme.lower() if separator else ""
    # Drivers are imported late, so that a command pays only for the one it uses.
    if re.fullmatch(r"unix|rediss?(\+sentinel|\+cluster)?", scheme):
        from streamnb.stores.redis.store import RedisStore

        return RedisStore(config.store, config.model.name, writer=create)

    if scheme in ("postgresql", "postgres"):
        try:
            from streamnb.stores.postgres.store import open_postgres
        except ImportError:
            raise ConfigError(
                "store.url: PostgreSQL's driver is not installed; it comes with streamnb[postgres]"
            ) from None
        return open_postgres(config, create=create)

    from streamnb.stores.sqlite.store import SqliteStore

    if scheme == "memory" and not place:
        return SqliteStore(None, config.model.name)
    if scheme == "sqlite" and place.startswith("/") and place.strip("/"):
        return SqliteStore(config.folder / place[1:], config.model.name, create=create)
    # The URL is not shown: a mistyped one may still hold a password.
    raise ConfigError(
        "store.url: expected sqlite:///relative.db, sqlite:////absolute.db, memory://, "
        "postgresql://, redis[s]://, redis[s]+sentinel://, redis[s]+cluster:// or unix://"
    )
