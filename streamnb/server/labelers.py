"""Listing the labelers over HTTP, and undoing one. A caller with a tenant reaches only its own."""

from functools import partial

from msgspec import Struct

from streamnb.errors import InputError
from streamnb.fields.values import moment
from streamnb.ledger.commands import Command
from streamnb.ledger.labelers import Labeler, list_labelers
from streamnb.ledger.undoing import past_keeping, untraced
from streamnb.server.callers import Caller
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


async def listing(service: Service, caller: Caller) -> list[Labeler]:
    service.require_ledger("labelers are known")
    return await service.aside(partial(list_labelers, service.config, tenant=caller.tenant))


async def retract(service: Service, caller: Caller, asked: Retraction) -> Retracted:
    service.require_ledger("labelers are known")
    try:
        since = moment(asked.since)
    except InputError as error:
        raise InputError(f"since: {error}") from None
    command = Command.retract(service.config, asked.labeler, since, caller.tenant or "")
    found, problems = await service.issue(command, dry_run=asked.dry_run)
    beyond = [past_keeping(found.receipts)] if found.receipts else []
    if found.untraced and not caller.tenant:  # That number is of all tenants together.
        beyond.append(untraced(found.untraced))
    removed = found.changes["retracted"]
    return Retracted(found.statements, removed, found.restored, found.requeued, beyond + problems)
