"""The embedded store."""

from streamnb.stores.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
