"""Reading Protobuf. `MessageToDict` gives an int64 as text, and takes 11 µs where this takes 2."""

from collections.abc import Callable
from datetime import UTC, date, time
from functools import cache, partial
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.logical_types import decimal, single
from streamnb.registry.client import Schema
from streamnb.registry.protoc import MAP_ENTRY, compiled

Convert = Callable[[Any], object]

_WRAPPED = ("Double", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Convert] = {
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPED},
    **{f"google.protobuf.{name}": MessageToDict for name in ("Struct", "Value", "ListValue")},
    "google.protobuf.FloatValue": lambda number: single(number.value),
    "google.protobuf.Timestamp": lambda at: at.ToDatetime(UTC),
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.type.Date": lambda day: (
        date(day.year, day.month, day.day) if day.day * day.year else None
    ),
    "google.type.TimeOfDay": lambda at: time(at.hours % 24, at.minutes, at.seconds),
    "google.type.Decimal": attrgetter("value"),
    "confluent.type.Decimal": lambda number: decimal(number.value, number.scale),
}


def reader(schema: Schema) -> Callable[[bytes], object]:
    pool = DescriptorPool()
    try:
        for file in compiled(schema):
            pool.Add(file)
    except (InputError, DecodeError, TypeError, ValueError) as error:
        raise InputError(f"the Protobuf schema cannot be used: {quote(str(error), 300)}") from None
    return _Reader(pool, file, is_text=" " in schema.text).read


class _Reader:
    """Reads any of the message types of one schema."""

    def __init__(self, pool: Any, file: Any, *, is_text: bool) -> None:
        self._pool, self._file, self._is_text = pool, file, is_text
        self._type_at = cache(self._find_type)
        self._fields_of = cache(self._plan)
        self._values_left = 0
        """An empty message takes two bytes and may have many fields, so values are counted."""

    def read(self, payload: bytes) -> object:
        indexes, start = _message_indexes(payload)
        parse, convert = self._type_at(indexes)
        self._values_left = limits.EVENT_BYTES // 4
        try:
            return convert(parse(payload[start:]))
        except DecodeError:
            raise InputError("the Protobuf message is cut short, or is not Protobuf") from None
        except (ValueError, OverflowError) as error:
            raise InputError(f"the Protobuf message cannot be read: {quote(str(error))}") from None

    def _find_type(self, indexes: tuple[int, ...]) -> tuple[Callable[[bytes], Any], Convert]:
        name, types = self._file.package, self._file.message_type
        for index in indexes:
            # Java counts the messages of the text, and so none for `map<>`. Others count those too.
            written = [one for one in types if not one.options.map_entry]
            types = written if self._is_text and index < len(written) else types
            if index >= len(types):
                raise InputError(f"the Protobuf schema has no message type at {list(indexes)}")
            name, types = f"{name}.{types[index].name}", types[index].nested_type
        found = self._pool.FindMessageTypeByName(name.lstrip("."))
        return GetMessageClass(found).FromString, self._of_type(found)

    def _of_type(self, descriptor: Any) -> Convert:
        return _WELL_KNOWN.get(descriptor.full_name) or partial(self._as_dict, descriptor)

    def _as_dict(self, descriptor: Any, message: Any) -> object:
        fields = self._fields_of(descriptor)
        self._values_left -= len(fields)
        if self._values_left < 0:
            raise InputError("as JSON it would be larger than 1 MiB")
        event: dict[str, object] = {}
        for name, may_be_unset, convert in fields:
            if may_be_unset and not message.HasField(name):
                event[name] = None
            else:
                value = getattr(message, name)
                event[name] = convert(value) if convert else value
        return event

    def _plan(self, descriptor: Any) -> list[tuple[str, bool, Convert | None]]:
        return [(one.name, one.has_presence, self._of_field(one)) for one in descriptor.fields]

    def _of_field(self, field: Any) -> Convert | None:
        """None for a value that is right as it is."""
        convert: Convert | None = single if field.type == field.TYPE_FLOAT else None
        inner = field.message_type
        if inner and ((options := inner.GetOptions()).map_entry or getattr(options, MAP_ENTRY)):
            of_value = self._of_field(inner.fields_by_name["value"]) or (lambda value: value)
            if options.map_entry:
                return lambda pairs: {_key(key): of_value(pairs[key]) for key in pairs}
            return lambda entries: {_key(one.key): of_value(one.value) for one in entries}
        if inner:
            convert = self._of_type(inner)
        elif field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            convert = lambda number: names.get(number, number)  # noqa: E731
        if field.is_repeated:
            return (lambda items: list(map(convert, items))) if convert else list
        return convert


def _key(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _message_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    r"""Which of the schema's types this is, and where the message starts.

    They are zigzag varints: a count, and an index for each level of nesting. A count of 0 is [0].

    >>> _message_indexes(b"\x00..."), _message_indexes(b"\x04\x02\x00...")
    (((0,), 1), ((1, 0), 3))
    """
    if payload[:1] == b"\0":
        return (0,), 1
    numbers, number, shift = list[int](), 0, 0
    for end, byte in enumerate(payload[: limits.NESTING], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if number & 1:  # Negative.
                break
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) > numbers[0] > 0:
                return tuple(numbers[1:]), end
    raise InputError("the Protobuf message does not begin with the indexes of its type")
