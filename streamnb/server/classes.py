"""Listing the classes over HTTP, and renaming, merging and dropping them."""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct, structs

from streamnb import limits
from streamnb.config.mentions import keys_naming
from streamnb.errors import InputError
from streamnb.ledger.classes import Listing, list_classes
from streamnb.ledger.commands import Command
from streamnb.model.relabelling import Action, Relabelling
from streamnb.server.callers import Caller
from streamnb.server.endpoints import Endpoint
from streamnb.server.replies import RefusedError
from streamnb.server.service import Service

Name = Annotated[str, Meta(pattern=r"\S", max_length=512)]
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


class ClassService:
    """Serves `streamnb classes`. A caller with a tenant sees and changes only that tenant's."""

    def __init__(self, service: Service) -> None:
        self._service, self._config = service, service.config
        self.endpoints = [
            Endpoint("/v1/classes", "Each class, with its labels", self.listing, Listing),
            Endpoint("/v1/classes/rename", "Rename a class", self.rename, Changed, Rename),
            Endpoint("/v1/classes/merge", "Merge classes into another", self.merge, Changed, Merge),
            Endpoint("/v1/classes/drop", "Forget classes", self.drop, Changed, Drop),
        ]

    async def listing(self, caller: Caller) -> Listing:
        return await self._service.aside(partial(list_classes, self._config, tenant=caller.tenant))

    async def rename(self, caller: Caller, asked: Rename) -> Changed:
        return await self._change(caller, "rename", asked, asked.new)

    async def merge(self, caller: Caller, asked: Merge) -> Changed:
        return await self._change(caller, "merge", asked, asked.into)

    async def drop(self, caller: Caller, asked: Drop) -> Changed:
        return await self._change(caller, "drop", asked, "")

    async def _change(
        self, caller: Caller, action: Action, asked: Rename | Merge | Drop, new: str
    ) -> Changed:
        old = [asked.old] if isinstance(asked.old, str) else asked.old
        try:
            command = Command.change_classes(self._config, action, old, new, caller.tenant or "")
        except InputError as error:
            raise RefusedError(422, "bad_value", str(error)) from None
        found, problems = await self._service.issue(command, dry_run=asked.dry_run)
        assert found.relabelling
        edit = list(map(".".join, keys_naming(self._config, command.leaving)))
        return Changed(**structs.asdict(found.relabelling), edit=edit, problems=problems)
