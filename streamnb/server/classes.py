"""Listing the classes over HTTP, and renaming, merging and dropping them.

A caller with a tenant sees and changes only that tenant's.
"""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct, structs

from streamnb import limits
from streamnb.config.mentions import keys_naming
from streamnb.ledger.classes import Listing, list_classes
from streamnb.ledger.commands import Command
from streamnb.model.relabelling import Relabelling
from streamnb.server.callers import Caller
from streamnb.server.review_messages import Name
from streamnb.server.service import Service

Names = Name | Annotated[list[Name], Meta(min_length=1, max_length=limits.CLASSES)]


class Rename(Struct, forbid_unknown_fields=True):
    """A class, and its new name."""

    old: Name
    new: Name
    dry_run: bool = False


class Merge(Struct, forbid_unknown_fields=True):
    """One class or several, and the class that gets their labels."""

    old: Names
    into: Name
    dry_run: bool = False


class Drop(Struct, forbid_unknown_fields=True):
    """One class or several, whose labels are to be forgotten."""

    old: Names
    dry_run: bool = False


class Changed(Relabelling):
    """What a change of classes has done, or in a dry run would do."""

    edit: list[str]
    """The keys of the config that name a class that goes, and must be edited."""
    problems: list[str]
    """Why the change is not in the commands topic, if it should be."""


async def listing(service: Service, caller: Caller) -> Listing:
    return await service.aside(partial(list_classes, service.config, tenant=caller.tenant))


async def change(service: Service, caller: Caller, asked: Rename | Merge | Drop) -> Changed:
    old = [asked.old] if isinstance(asked.old, str) else asked.old
    command_to = partial(Command.change_classes, service.config, tenant=caller.tenant or "")
    match asked:
        case Rename():
            command = command_to("rename", old, asked.new)
        case Merge():
            command = command_to("merge", old, asked.into)
        case Drop():
            command = command_to("drop", old, "")
    found, problems = await service.issue(command, dry_run=asked.dry_run)
    assert found.relabelling
    edit = list(map(".".join, keys_naming(service.config, command.leaving)))
    return Changed(**structs.asdict(found.relabelling), edit=edit, problems=problems)
