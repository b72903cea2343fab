"""Compiling a Protobuf schema into descriptors, since the runtime cannot parse its text."""

import os
import subprocess
import sys
import tempfile
from base64 import b64decode
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import IO, Any

import grpc_tools  # noqa: F401 - it is run below, and a missing extra must show at the start
import regex
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.type import date_pb2

from streamnb.errors import InputError, quote
from streamnb.registry.client import Schema

_MAIN = "streamnb-registered.proto"
_SECONDS = 30
_OWN_OPTIONS = ("--proto_path=", "--descriptor_set_in=")
_OPTIONS = regex.compile(
    r"""(?<keep> (?<quoted> "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | //.* | /\*(?s:.*?)\*/ ) )
    | \[ (?=[^\]]*\() (?<inside> (?: (?&quoted) | [\[{] (?&inside) [\]}] | [^\[\]{}] )*+ ) \]
    | \boption \s* \( (?: (?&quoted) | \{ (?&inside) \} | [^;] )*+ ;
    | (?<map> \bmap_entry (?=\s*=\s*true) )""",
    regex.VERBOSE,
)
MAP_ENTRY = "no_standard_descriptor_accessor"
"""An option that has no effect, and stands in for `map_entry`, which protoc lets no text set."""


def compiled(schema: Schema) -> list[Any]:
    """The descriptor of each file, after those that it imports. The schema's own is last."""
    # A registry takes Google's and Confluent's types for granted, and lists no reference to them.
    folders = [files("streamnb.registry") / "protos", Path(date_pb2.__file__).parents[2]]
    arguments, serialized = [], FileDescriptorSet()
    with ExitStack() as stack:
        opened: list[int] = []

        def path_of(content: bytes) -> str:
            file = stack.enter_context(_nameless_file())
            file.write(content)
            file.seek(0)
            opened.append(file.fileno())
            return f"/dev/fd/{file.fileno()}"

        for name, text in (schema.references | {_MAIN: schema.text}).items():
            if " " in text:
                arguments.append(f"--proto_path={name}={path_of(_standard(text).encode())}")
            else:  # Some registries keep what a serializer sent, which is a descriptor in base64.
                serialized.file.append(FileDescriptorProto.FromString(b64decode(text)))
                serialized.file[-1].name = name
        arguments += [f"--proto_path={folder}" for folder in folders]
        if serialized.file:
            given = {file.name for file in serialized.file}
            imports = {name for file in serialized.file for name in file.dependency} - given
            known = _protoc([*arguments, *imports], opened) if imports else []
            serialized.file.extend(file for file in known if file.name not in given)
            arguments.append(f"--descriptor_set_in={path_of(serialized.SerializeToString())}")
        return _protoc([*arguments, _MAIN], opened)


def _standard(text: str) -> str:
    """Without custom options, which change no value, and which a registry needs no import for."""
    return _OPTIONS.sub(lambda found: MAP_ENTRY if found["map"] else found["keep"] or "", text)


def _protoc(arguments: list[str], opened: list[int]) -> list[Any]:
    # protoc would take the name of an import that begins so for an option, or a file of options.
    if odd := [one for one in arguments if one[:1] in "-@" and not one.startswith(_OWN_OPTIONS)]:
        raise InputError(f"it imports {quote(odd[0])}")
    command = [sys.executable, "-m", "grpc_tools.protoc", "--include_imports"]
    done = subprocess.run(
        [*command, "--descriptor_set_out=/dev/stdout", *arguments],
        capture_output=True,
        pass_fds=opened,
        timeout=_SECONDS,
    )
    if done.returncode:
        raise InputError(done.stderr.decode(errors="replace"))
    return list(FileDescriptorSet.FromString(done.stdout).file)


def _nameless_file() -> IO[bytes]:
    """In memory where the system allows, since a container may have nowhere to write."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("schema"), "w+b")
    return tempfile.TemporaryFile()
