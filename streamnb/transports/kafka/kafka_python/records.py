"""Two things that a broker may hold and kafka-python cannot read, which would block a partition."""

from types import SimpleNamespace
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecordBatch


class SturdyRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """A fetched partition that gets past the records that the client would crash on."""

    def _contains_abort_marker(self, batch: Any) -> bool:
        # Compaction can leave a control batch with no record in it.
        return bool(batch.records_count and super()._contains_abort_marker(batch))

    def _unpack_records(self, partition: object, records: Any, *deserializers: object) -> Any:
        def next_batch() -> Any:
            batch = records.next_batch()
            if isinstance(batch, DefaultRecordBatch):
                batch.__class__ = _Batch
            return batch

        batches = SimpleNamespace(next_batch=next_batch)
        return super()._unpack_records(partition, batches, *deserializers)


class _Batch(DefaultRecordBatch):  # type: ignore[misc]
    """The broker does not check that a header's name is UTF-8."""

    __slots__ = ()
    _buffer: bytes

    def _read_msg(self) -> Any:
        try:
            return super()._read_msg()
        except UnicodeDecodeError:
            self._buffer = _Forgiving(self._buffer)  # type: ignore[misc]
            return super()._read_msg()


class _Forgiving(bytes):
    """Bytes that decode even if they are not UTF-8."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _Forgiving(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
