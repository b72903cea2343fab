"""The shared store."""

from streamnb.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
