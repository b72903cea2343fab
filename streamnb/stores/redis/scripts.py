"""The Lua scripts beside this file, and the commands that they and the store use."""

import hashlib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

READ_COMMANDS = ("exists", "hgetall", "hmget", "hscan", "llen", "lrange", "smembers")
WRITE_COMMANDS = (
    *("get", "hdel", "hget", "hlen", "hset", "lpop", "persist"),
    *("pexpire", "rename", "rpush", "sadd", "set", "type", "unlink"),
)
"""What a writer needs besides READ_COMMANDS."""


class Script(NamedTuple):
    """A Lua script, and the digest by which Redis knows it."""

    source: bytes
    digest: str


@cache
def load(name: str) -> Script:
    folder = files("streamnb.stores.redis")
    flags, _, body = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
    source = "\n".join((flags, (folder / "common.lua").read_text("utf-8"), body)).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest())
