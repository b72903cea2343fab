"""What streamnb needs of a Kafka client library. Every call is bounded in time."""

from base64 import urlsafe_b64encode
from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol

from streamnb.errors import KafkaUnavailableError, StreamnbError
from streamnb.transports.protocol import Headers, Run

Partition = tuple[str, int]
Message = tuple[bytes, bytes | None, Headers | None]
"""A value, with its key and its headers."""


class Topic(NamedTuple):
    """What the broker says of a topic."""

    identity: str
    partitions: int


class Log(NamedTuple):
    """A partition's first offset, and the one after its last record that may be read."""

    first: int
    end: int


class Commit(NamedTuple):
    """A group's offset. Its metadata holds the topic's id, so that a stale one can be told."""

    offset: int
    metadata: str


Commits = dict[Partition, Commit]


class Listener(Protocol):
    """Called inside `Consumer.read`, on the caller's thread. No method raises."""

    def assigned(self, partitions: Collection[Partition]) -> None: ...

    def revoked(self, partitions: Collection[Partition]) -> None:
        """The last chance to commit. With no partitions: a rebalance is about to begin."""

    def lost(self, partitions: Collection[Partition]) -> None: ...


class Admin(Protocol):
    """Safe to share between threads."""

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of these topics that exist."""

    def create(self, name: str, settings: dict[str, str]) -> None:
        """Create a topic with the broker's default partitions, unless it exists."""

    def logs(
        self, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Log]:
        """Unless they are `stable`, the ends lie beyond any open transaction."""

    def members(self, group_id: str) -> int:
        """How many consumers a group has now."""

    def close(self) -> None: ...


class Reader(Protocol):
    """Where a worker's records come from."""

    def subscribe(self, topics: list[str], listener: Listener) -> None: ...

    def read(self, limit: int, *, wait: bool = True) -> dict[Partition, Run]:
        """What has arrived. A partition's records mean nothing until its first `seek`.

        After an error, records may have been skipped: seek again.
        """

    def seek(self, partition: Partition, offset: int) -> None: ...


class Consumer(Reader, Protocol):
    """A member of a consumer group. One that does not `subscribe` reads wherever it seeks."""

    joined: bool = False
    _confirmed: Commits | StreamnbError | None = None

    def unassign(self) -> None:
        """Stop reading the partitions that were sought outside the group."""

    def committed(self, partitions: Collection[Partition]) -> Commits:
        """The group's offsets, once no open transaction can change them."""

    def commit(self, commits: Commits) -> None: ...

    def commit_soon(self, commits: Commits) -> None:
        """Ask once, without waiting for the answer."""

    def confirmed(self) -> Commits:
        """What `commit_soon` has achieved since the last call. Raises only what is incurable."""
        if isinstance(commits := self._confirmed, StreamnbError):
            raise commits
        self._confirmed = None
        return commits or {}

    def _confirm(self, answer: Commits | StreamnbError) -> None:
        if isinstance(answer, dict) and not isinstance(self._confirmed, StreamnbError):
            self._confirmed = (self._confirmed or {}) | answer
        elif not isinstance(answer, dict | KafkaUnavailableError):  # The next commit covers those.
            self._confirmed = answer

    def membership(self) -> object:
        """What fences a transaction if this member has been replaced."""

    def close(self) -> None: ...


class Producer(Protocol):
    """After any error, it is good only for closing."""

    def throttle(self) -> float:
        """For how many more seconds a broker's quota holds it back."""

    def begin(self) -> None: ...

    def send(self, topic: str, messages: Iterable[Message]) -> None: ...

    def flush(self) -> None:
        """Return once the broker has acknowledged every message, at whatever pace a quota sets."""

    def commit(self, commits: Commits, membership: object) -> None:
        """Commit the transaction, which has been flushed, with these offsets."""

    def close(self) -> None:
        """Drop whatever is unsent, without waiting."""


class Client(Protocol):
    """A Kafka library, from which admins, consumers and producers are made."""

    description: str
    """For the log: its name, and why the faster one was passed over, if it was."""

    def admin(self) -> Admin: ...

    def consumer(self, group_id: str, round_robin: bool = False) -> Consumer:
        """Assignment is cooperative and sticky, which evens out only the total of partitions.

        `round_robin` spreads each topic's, at the price of a pause for all at each rebalance.
        """

    def producer(self, transactional_id: str | None = None, *, compress: bool = False) -> Producer:
        """A producer that has fenced any earlier one of this id, and ended its transaction."""


def stream(partition: Partition) -> str:
    return f"{partition[0]}:{partition[1]}"


def topic_identity(uuid: bytes) -> str:
    """A topic's id as Kafka's own tools print it."""
    return urlsafe_b64encode(uuid).rstrip(b"=").decode()


NO_IDENTITY = topic_identity(bytes(16))
"""What a broker gives that does not know of topic ids."""


def differ(one: str, other: str) -> bool:
    """Whether two ids are known to be of different topics."""
    return one != other and NO_IDENTITY not in (one, other)
