"""One connection to the server that holds the model, found anew after any failure.

A model lives in one slot, so Sentinel and Cluster both come down to finding one server. The
driver's clients are not used: they send a command again by themselves, and a write whose reply
was lost must be reported instead.
"""

import threading
import time
from contextlib import suppress
from typing import Any

import hiredis
from redis import Connection, SSLConnection, UnixDomainSocketConnection, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from streamnb.config import StoreSection
from streamnb.errors import ConfigError, StreamnbError, UnavailableError, UnsafeError, printable
from streamnb.stores.pin import Pin
from streamnb.stores.redis.address import Address, Node
from streamnb.stores.redis.scripts import Script

Argument = bytes | str | int

_FAILOVER_SECONDS = 5.0
"""Within so long of a replica's promotion, every Sentinel has heard of it."""
_WAIT_MS = 200


class RefusedError(Exception):
    """A script found, before any write, that the store is not as expected: what, and where."""


class DeniedError(UnavailableError):
    """Redis does not let this user in, or not do this. An operator can put that right."""


class Link:
    """A connection to Redis that translates its errors and never repeats a write."""

    def __init__(self, section: StoreSection, key: str) -> None:
        """`key` is any key of the model: a cluster routes by it."""
        self.connections_made, self.pin = 0, Pin()
        self._section, self._address = section, Address(section)
        self.name = self._address.name
        self._key = key
        self._connection: Any = None
        self._lock = threading.RLock()
        self._primary: Node | None = None
        self._replicas = 0
        """This and the last: the server that Sentinel named, and the replicas that it has had."""

    def run(self, script: Script, keys: list[str], arguments: list[Argument]) -> Any:
        try:
            return self.call("EVALSHA", script.digest, len(keys), *keys, *arguments)
        except exceptions.NoScriptError:  # It did not run. Scripts go with a restart or failover.
            return self.call("EVAL", script.source, len(keys), *keys, *arguments)

    def call(self, *command: Argument) -> Any:
        """Send a command once, and give its reply as RESP2 has it."""
        with self._lock:
            try:
                return _ask(self._connected(), command)
            except exceptions.NoScriptError:
                raise
            except exceptions.RedisError as error:
                if str(error).startswith("REFUSED "):
                    raise RefusedError(*str(error).split(" ")[1:3]) from None
                self.close()
                raise _translate(error, self._address.name) from None
            except BaseException:  # Interrupted: the next call must not read this one's reply.
                self.close()
                raise

    def confirm(self) -> None:
        """Wait until every replica has this connection's writes, or is known to have failed.

        In a planned failover the old primary goes on taking writes for about ten seconds, which
        are then lost. It shows only in that the promoted replica no longer confirms them.
        """
        if self._address.kind != "sentinel":
            return
        give_up_at, connection = time.monotonic() + _FAILOVER_SECONDS, self.connections_made
        with suppress(DeniedError):  # The user lacks the right to WAIT.
            replicas = max(self._replicas, _replicas_in(self.call("INFO", "replication")))
            while (confirmed := self.call("WAIT", replicas, _WAIT_MS)) < replicas:
                if self._has_moved():
                    self.close()
                if self._connection is None or time.monotonic() > give_up_at:
                    break
            if self._connection is None or connection != self.connections_made:
                raise UnavailableError(f"{self.name} is unavailable: it is failing over")
            self._replicas = confirmed

    def _has_moved(self) -> bool:
        for sentinel in self._address.nodes:
            with suppress(exceptions.RedisError):
                if self._primary_named_by(sentinel) != self._primary:
                    return True
        return False

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.disconnect()
            self._connection = None

    def _connected(self) -> Any:
        if self._connection:
            # An idle connection has something to read only if the server has hung up.
            with suppress(exceptions.RedisError, OSError):
                if not self._connection.can_read():
                    return self._connection
            self.close()
        self.pin.check_before_connecting(self.name)
        failures = []
        with suppress(ConfigError):  # A secret's file may be rotated, and be away for that instant.
            self._address = Address(self._section)
        for node in self._address.nodes:
            try:
                self._connection = self._reach(node)
            except exceptions.RedisError as error:
                failures.append(error)
            else:
                self.connections_made += 1
                return self._connection
        # What a live node said tells more than that another node is down.
        raise min(failures, key=lambda error: type(error) is exceptions.ConnectionError)

    def _reach(self, node: Node) -> Any:
        if self._address.kind == "sentinel":
            node = self._primary_named_by(node)
        elif self._address.kind == "cluster":
            node = self._owner_named_by(node)
        connection = self._connection_to(node, self._address.options)
        try:
            connection.connect()
            if self._address.kind == "sentinel":
                if b"role:master" not in (info := _ask(connection, ("INFO", "replication"))):
                    raise exceptions.ReadOnlyError("the server that Sentinel names is a replica")
                if node != self._primary:
                    self._primary, self._replicas = node, _replicas_in(info)
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _primary_named_by(self, sentinel: Node) -> Node:
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._address.service)
        try:
            primary = self._ask_once(sentinel, self._address.sentinel_options, question)
        except exceptions.AuthenticationError:
            raise DeniedError(
                f"{self._address.name}: Sentinel refused the login; "
                "check store.sentinel_username and store.sentinel_password"
            ) from None
        if primary is None:
            raise exceptions.ResponseError("Sentinel knows no service of that name")
        return primary[0].decode(), int(primary[1])

    def _owner_named_by(self, member: Node) -> Node:
        try:
            self._ask_once(member, self._address.options, ("EXISTS", self._key))
        except exceptions.MovedError as moved:
            return moved.host or member[0], moved.port
        return member

    def _ask_once(self, node: Node, options: dict[str, Any], command: tuple[Argument, ...]) -> Any:
        connection = self._connection_to(node, options)
        try:
            return _ask(connection, command)
        finally:
            connection.disconnect()

    def _connection_to(self, node: Node, options: dict[str, Any]) -> Any:
        # RESP2 whatever the URL says, so that a reply has one shape.
        options = options | {"protocol": 2, "retry": Retry(NoBackoff(), 0), "driver_info": None}
        host, port = node
        kind: Any = SSLConnection if self._address.tls else Connection
        place: dict[str, Any] = {"host": host, "port": port}
        if self._address.kind == "unix":
            kind, place = UnixDomainSocketConnection, {"path": host}
        return kind(**place, **options)


def _replicas_in(info: bytes) -> int:
    return info.count(b",state=online,")


def _ask(connection: Any, command: Any) -> Any:
    # Packed in one C call: the driver's own packer visits every argument in Python.
    connection.send_packed_command([hiredis.pack_command(command)])
    return connection.read_response()


def _translate(error: exceptions.RedisError, name: str) -> StreamnbError:
    # Redis echoes the arguments of a command that it does not know, and they may be a password.
    said = printable(str(error).partition(", with args")[0].partition(" script: ")[0].rstrip("."))
    match error:
        case exceptions.AuthenticationError():
            return DeniedError(f"{name} refused the login; check store.username and store.password")
        case exceptions.NoPermissionError():
            return DeniedError(f"{name} denied permission: {said}; grant it in the user's ACL")
        case exceptions.OutOfMemoryError():
            cause = "it is full; raise its maxmemory or free some memory"
        case exceptions.BusyLoadingError():
            cause = "it is still loading its data"
        case exceptions.ReadOnlyError():
            cause = "it is a read-only replica, as during a failover"
        case exceptions.AskError() | exceptions.TryAgainError():
            cause = (
                "the model's slot is on another node, or moving; a cluster needs redis+cluster://"
            )
        case _ if said.startswith("WRONGTYPE"):
            return UnsafeError(
                f"{name}: something else has written to a key of this model; "
                "remove that key, or change model.name"
            )
        case _:
            cause = said
    return UnavailableError(f"{name} is unavailable: {cause}")
