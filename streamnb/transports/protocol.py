"""What the worker needs of a source of records and a sink for messages."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from streamnb.config import EventsSection
from streamnb.positions import Moves, Position, Row

Headers = Sequence[tuple[str, bytes | None]]
Keys = Sequence[bytes | None] | None
AllHeaders = Sequence[Headers | None] | None
"""This and `Keys` have an item for each message, or are None if no message has any."""
Channel = Literal["predictions", "dead_letters", "reviews", "metrics", "journal", "commands"]


class Run(Struct, kw_only=True):
    """Consecutive records of one partition or file, as parallel lists. It may be empty."""

    place: str
    """With a colon and an offset, names a record: `topic:partition`, or a file's short hash."""
    offsets: Sequence[int]
    """Rising. Kafka's offsets, or record numbers from 1."""
    values: list[bytes]
    """Empty for a tombstone. A file's are JSON objects, unless a record is bad."""
    end: int
    """Where the next run of this stream starts, which may be past a gap."""
    learn_from: int = 0
    """Records below this offset are already in the store."""
    publish_from: int = 0
    """Records below this offset already have their messages out."""
    backlog_end: int = 0
    """Records below this offset were there before the worker began to read."""
    keys: list[bytes | None] | None = None
    headers: list[Headers | None] | None = None
    timestamps: list[float] | None = None
    """Seconds since 1970. None means now."""
    paced: list[float] | None = None
    """The stream's time at each, which no single record can move far: by those, or by a `Clock`."""
    log: str = ""
    """With an offset, a record's `Origin`. Only a topic has one."""
    rows: list[Row] | None = None
    """Only a file has these."""
    problems: dict[int, str] = {}
    """By index: why the source could not make JSON of a record, whose value is then as read."""
    shape: EventsSection | None = None
    """If it is not that of the topic, or of files."""
    tenants: list[str | None] | None = None
    """Each takes the place of its record's own, unless it is None."""


class Clock(Protocol):
    """Tells the time by what records say, under `events.time`."""

    step: float
    """The longest stretch of that time for one batch."""

    def of(self, run: Run) -> list[float]:
        """The time at each record, which never falls. It is 0 until a record has one."""


class SourceStatus(Struct, kw_only=True):
    """What a source knows of itself, without asking anyone."""

    ready: bool = True
    lag: dict[tuple[str, int], int] = {}
    """Records not yet read, for each topic and partition that this worker holds."""
    losses: int = 0
    """How often the source has found the store behind what it once held."""
    throttled_seconds: float = 0.0
    """How long a quota has held the sink back."""
    waits: bool = False
    """It holds records back until other workers have caught up."""
    missing_topics: list[str] = []
    """Which of the journal and the commands topic it does without."""
    streams: list[str] = []
    """Every input partition, whoever holds it."""
    reached: dict[str, tuple[Position, float]] = {}
    """For those that this worker holds: the position, and the time of the records there."""


class Source:
    """Where records come from. This one has none, and no position.

    Each non-empty `poll` is answered by one `done` or one `retry` before the next.
    UnavailableError from any method means: wait, then poll again. UnsafeError means: stop.
    """

    def poll(self, limit: int) -> list[Run] | None:
        """What has arrived, up to `limit` records and about BATCH_BYTES; None at the end.

        It never waits for a batch to fill, and gives [] after about 0.1 s with nothing.
        """
        return None

    def moves(self, runs: list[Run], changed: int) -> Moves:
        """The positions to store with this batch.

        `changed` counts the batch's records up to the last one that changes the store.
        """
        return {}

    def done(self, runs: list[Run], moves: Moves) -> None:
        """The moves are stored and the messages are with the sink: commit, when it is due."""

    def retry(self, runs: list[Run]) -> None:
        """Nothing of this batch was published, and the stored positions may be anywhere.

        Does no I/O. Later polls read the positions again and offer what is still to be done.
        """

    def status(self) -> SourceStatus:
        return SourceStatus()

    def commands(self) -> Sequence[bytes] | None:
        """All that the commands topic holds, which only grows; None if there is no such topic."""
        return None


class Sink:
    """Where messages go. This one keeps none."""

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        """Hand over messages. A failure to deliver them shows in `done` or `flush`."""

    def flush(self) -> None:
        """Return once every message is safely out, and every batch that is done is committed.

        Called between batches. Raises UnavailableError if messages may have been lost; the
        source then offers the uncommitted records again.
        """
