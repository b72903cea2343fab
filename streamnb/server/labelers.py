"""Listing the labelers over HTTP, and undoing one."""

from functools import partial

from msgspec import Struct

from streamnb.errors import InputError
from streamnb.fields.values import moment
from streamnb.ledger.commands import Command
from streamnb.ledger.labelers import Labeler, list_labelers
from streamnb.ledger.undoing import past_keeping, untraced
from streamnb.server.callers import Caller
from streamnb.server.endpoints import Endpoint
from streamnb.server.replies import RefusedError
from streamnb.server.review_messages import Name
from streamnb.server.service import Service


class Retraction(Struct, forbid_unknown_fields=True):
    """Whose labels to withdraw."""

    labeler: Name
    since: Name | None = None
    """Only those labelled from then, in ISO 8601."""
    dry_run: bool = False


class Retracted(Struct):
    """What a retraction has done, or in a dry run would do."""

    statements: int
    removed: int
    """The labels that leave the counts."""
    restored: int
    """Other labelers' labels that count again."""
    requeued: int
    """The events that go back to the review queue."""
    problems: list[str]
    """Why some labels may still count, here or in another model."""


class LabelerService:
    """Serves `streamnb labelers` and `retract`. A caller with a tenant reaches only its labels."""

    def __init__(self, service: Service) -> None:
        self._service, self._config = service, service.config
        self.endpoints = [
            Endpoint("/v1/review/labelers", "Who has labelled", self.listing, list[Labeler]),
            Endpoint("/v1/review/retract", "Undo a labeler", self.retract, Retracted, Retraction),
        ]

    async def listing(self, caller: Caller) -> list[Labeler]:
        self._require_ledger()
        return await self._service.aside(partial(list_labelers, self._config, tenant=caller.tenant))

    async def retract(self, caller: Caller, asked: Retraction) -> Retracted:
        self._require_ledger()
        try:
            since = moment(asked.since)
        except InputError as error:
            raise RefusedError(422, "bad_value", f"since: {error}") from None
        command = Command.retract(self._config, asked.labeler, since, caller.tenant or "")
        found, problems = await self._service.issue(command, dry_run=asked.dry_run)
        beyond = [past_keeping(found.receipts)] if found.receipts else []
        if found.untraced and not caller.tenant:  # That number is of all tenants together.
            beyond.append(untraced(found.untraced))
        removed = found.changes["retracted"]
        return Retracted(
            found.statements, removed, found.restored, found.requeued, beyond + problems
        )

    def _require_ledger(self) -> None:
        if not self._config.feedback:
            raise RefusedError(404, "not_found", "labelers are known only with [feedback]")
