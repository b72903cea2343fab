"""Reading and writing Avro, through fastavro."""

import json
from collections.abc import Callable
from io import BytesIO
from typing import Any

import fastavro
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from streamnb.errors import InputError, quote
from streamnb.logical_types import NAMES, interpreted
from streamnb.registry.client import Schema

# The library's own logical types refuse a whole record for one odd value, and lack Debezium's.
# So each is renamed to one of ours, and keeps its real name under the key "~".
_read_logical: Any = lambda data, own, _: interpreted(own["~"], data, own)  # noqa: E731
for _base in ("int", "long", "float", "bytes", "fixed", "string", "record"):
    LOGICAL_READERS[f"{_base}-streamnb"] = _read_logical
_FLOAT = {"type": "float", "logicalType": "streamnb", "~": "float"}
_CUT_SHORT = "it is cut short, or declares more than it holds"


def reader(schema: Schema) -> Callable[[bytes], object]:
    """Each message is read by the schema that it was written with, so fields match by name."""
    named: dict[str, Any] = {}
    try:
        for text in (*schema.references.values(), schema.text):
            parsed = fastavro.parse_schema(json.loads(text, object_hook=_lenient), named)
        survey = _Survey(named)
        survey.takes_bytes(parsed)
    except Exception as error:  # The library raises many kinds.
        raise InputError(f"the Avro schema cannot be used: {quote(str(error), 200)}") from None
    # The compiled reader has no limit on depth, so a deep message would overflow the stack.
    read_one: Any = (_read_py if survey.is_recursive else fastavro).schemaless_reader

    def read(payload: bytes) -> object:
        stream = BytesIO(payload)
        try:
            value = read_one(stream, parsed)
        except Exception as error:
            why = _CUT_SHORT if isinstance(error, EOFError) else quote(str(error), 100)
            raise InputError(f"the message does not fit its Avro schema: {why}") from None
        if stream.tell() < len(payload):
            raise InputError("the message does not fit its Avro schema: bytes are left over")
        return value

    return read


def writer(schema: dict[str, Any]) -> Callable[[object], bytes]:
    parsed = fastavro.parse_schema(schema)

    def write(value: object) -> bytes:
        fastavro.schemaless_writer(stream := BytesIO(), parsed, value)
        return stream.getvalue()

    return write


def _lenient(node: dict[str, Any]) -> dict[str, Any]:
    """A part of a schema with our logical types, and with no default, which reading never uses."""
    node.pop("default", None)
    names = node.pop("logicalType", None), node.get("connect.name")
    if name := next((one for one in names if str(one) in NAMES), None):
        node |= {"logicalType": "streamnb", "~": name}
    if node.get("type") == "float" and "name" not in node:
        return _FLOAT
    for key in node.keys() & {"type", "items", "values"}:
        if isinstance(node[key], list):
            node[key] = [_FLOAT if one == "float" else one for one in node[key]]
        elif node[key] == "float":
            node[key] = _FLOAT
    return node


class _Survey:
    """Walks a schema, to find what would let a few bytes cost unbounded work."""

    def __init__(self, named: dict[str, Any]) -> None:
        self.is_recursive = False
        self._named = named
        self._records: dict[str, bool | None] = {}
        """Whether each takes any bytes; None while it is being walked."""

    def takes_bytes(self, node: Any) -> bool:
        if isinstance(node, str):
            return self.takes_bytes(self._named[node]) if node in self._named else node != "null"
        if isinstance(node, list) or node["type"] == "map":
            for inner in node if isinstance(node, list) else [node["values"]]:
                self.takes_bytes(inner)
            return True
        if node["type"] == "array" and not self.takes_bytes(node["items"]):
            raise InputError("it has an array of empty items, whose length has no bound")
        if node["type"] not in ("record", "error"):
            return bool(node["type"] != "null" and node.get("size") != 0)
        if (name := node["name"]) not in self._records:
            self._records[name] = None
            fields = [self.takes_bytes(field["type"]) for field in node["fields"]]
            self._records[name] = any(fields)
        self.is_recursive |= self._records[name] is None
        return self._records[name] is not False
