"""For records that are handed over in the same process."""

from streamnb.positions import Moves
from streamnb.transports.protocol import AllHeaders, Channel, Keys, Run, SourceStatus


class Direct:
    """A source with no position and nothing to poll, and a sink that keeps nothing."""

    def poll(self, limit: int) -> list[Run] | None:
        return None

    def moves(self, runs: list[Run], changed: int) -> Moves:
        return {}

    def done(self, runs: list[Run], moves: Moves) -> None:
        pass

    def retry(self, runs: list[Run]) -> None:
        pass

    def status(self) -> SourceStatus:
        return SourceStatus()

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        pass

    def flush(self) -> None:
        pass
