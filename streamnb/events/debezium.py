"""Debezium's changes to the rows of a table, in its envelope or flattened out of it."""

from base64 import b64encode

from streamnb.config import Config, EventsSection
from streamnb.errors import InputError
from streamnb.events.batch import Change
from streamnb.events.records import Records
from streamnb.fields.paths import Event, lookup
from streamnb.fields.values import fold, moment
from streamnb.model.terms.meaning import VECTOR
from streamnb.transports.protocol import Headers

_UNAVAILABLE = "__debezium_unavailable_value"
"""What an update has for a large Postgres column that it left as it was."""
_AS_BYTES = b64encode(_UNAVAILABLE.encode()).decode()
_PLACEHOLDERS = (
    *(_UNAVAILABLE, _AS_BYTES, [_UNAVAILABLE], [_AS_BYTES], list(_UNAVAILABLE.encode())),
    *({_UNAVAILABLE: _UNAVAILABLE}, f'{{"{_UNAVAILABLE}":"{_UNAVAILABLE}"}}'),  # For an hstore.
)
_YEAR_1973, _YEAR_2100 = 1e8, 4.1e9
_NO_SCHEMA = (
    "cannot be a time since 1970. Debezium writes dates and times of day as numbers that only a "
    'schema explains: have Connect send schemas, or set time.precision.mode to "isostring"'
)
_TABLE = "name", "db", "schema", "table"
_HEADERS = {"__op", "__debezium.context.connectorName"}
"""Flattening adds the first if it is asked to. Debezium's later versions always add the second."""


def may_hold_changes(records: Records, stretch: range, keys: set[str]) -> bool:
    """Whether any of these records, whose events have these keys, could be a flattened change."""
    part = slice(stretch.start, stretch.stop)
    joined, headers = b"".join(records.values[part]), filter(None, records.headers[part])
    return (
        not keys.isdisjoint(("__op", "__deleted"))
        or any(name in _HEADERS for pairs in headers for name, _ in pairs)
        or any(text.encode() in joined for text in (_UNAVAILABLE, _AS_BYTES))
    )


def is_deleted(row: Event) -> bool:
    """Flattening can rewrite a delete as the row that it was, with a mark."""
    return row.get("__deleted") in ("true", True) or row.get("__op") == "d"


class Reader:
    """Reads the changes among records of one shape."""

    def __init__(self, config: Config, shape: EventsSection) -> None:
        self._label = shape.label_field
        self._is_of_envelope = (shape.root or "").rpartition(".")[2] == "after"
        reads = {name: spec.reads(name) for name, spec in config.features.items()}
        of_time = (name for name, spec in config.features.items() if spec.type == "time")
        self._features_times = [field for name in of_time for field in reads[name]]
        self.own_times = [*filter(None, [shape.time]), shape.labeled_at]
        self._sources = {field: field for field in config.kept_fields}
        """For each kept field, the one that it is made from."""
        self._sources |= {VECTOR + name: reads[name][0] for name in config.encoders}

    def read(
        self, envelope: Event, row: Event, topic: str, headers: Headers | None
    ) -> tuple[Event, Change | None]:
        """The row with each placeholder's earlier value or none, and the change if it is one."""
        marks = {name: value or b"" for name, value in headers or () if name in _HEADERS}
        op = row.get("__op") or (self._is_of_envelope and envelope.get("op"))
        op = op or marks.get("__op", b"").decode("latin-1")
        before = before if isinstance(before := envelope.get("before"), dict) else {}
        earlier = {name: before.get(name) for name, value in row.items() if _is_placeholder(value)}
        unknown = {name for name, old in earlier.items() if old is None or _is_placeholder(old)}
        row = {**row, **earlier, **dict.fromkeys(unknown)} if earlier else row
        if not (op or marks or earlier or self._is_of_envelope):
            return row, None
        columns = set(map(fold, unknown))
        kept = self._sources.items() if unknown else ()
        return row, Change(
            op if op in ("c", "u", "r") else "",
            topic or ".".join(str(lookup(envelope, f"source.{part}")) for part in _TABLE),
            [field for field, source in kept if fold(source.partition(".")[0]) in columns],
            bool(self._label) and lookup(before, self._label or "") not in (None, ""),
        )

    def with_times(self, row: Event) -> tuple[Event, dict[str, str]]:
        """The row with its dates in ISO 8601, and why any of its times cannot be one."""
        problems = {}
        for field in (*self.own_times, *self._features_times):
            value = lookup(row, field)
            if isinstance(value, str) and value[10:] == "Z":  # An `IsoDate`, as in 2026-03-07Z.
                row = {**row, field: value[:10]}
            elif isinstance(value, int) and _is_no_time(value):
                problems[field] = f"{value} {_NO_SCHEMA}"
        return row, problems


def _is_placeholder(value: object) -> bool:
    return isinstance(value, str | list | dict) and value in _PLACEHOLDERS


def _is_no_time(value: int) -> bool:
    """With no schema, days since 1970 or a time of day would pass for seconds since 1970."""
    try:
        return not _YEAR_1973 <= abs(moment(value) or 0) < _YEAR_2100
    except InputError:
        return True
