"""Renaming, merging and dropping classes, in every table and in the head's sample.

A change has two steps, and between them a ledger brings its entries in line. `begin` moves the
counts. A drop waits until `finish`, so that the ledger can first undo its labels one by one: that
also reaches the sums of products, which are not kept by class.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from streamnb import limits
from streamnb.errors import InputError, quote, unknown
from streamnb.model.model import Model
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.aliases import Aliases, ClassChange
from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.tables.classes import Classes, class_key
from streamnb.model.terms.term import Term

Action = Literal["rename", "merge", "drop"]
Retired = Sequence[Term[Any, Any]]


class Relabelling(Struct):
    """What a change of classes does, with each name as the model spells it."""

    action: Action
    old: dict[str, int]
    """The labels of each class that goes. It is empty if the change was made before."""
    new: str | None
    labels: int
    """Those that the new class has afterwards."""


def held(model: Model, scope: str = "") -> dict[str, int]:
    """The labels of each class, or of one tenant's, by the names that the store has."""
    classes, labels = model.classes, _totals(model, scope)[0]
    slots = np.flatnonzero(labels).tolist()
    if classes.declared or not scope:
        listed = classes.order.tolist()
        slots = list(dict.fromkeys([*listed, *slots]))
    names = classes.stored_names
    found = {names[slot]: int(labels[slot]) for slot in slots}
    former = set(map(class_key, classes.aliases.former(scope)))
    return {name: count for name, count in found.items() if count or class_key(name) not in former}


def check(
    model: Model, action: Action, old: Sequence[str], new: str = "", scope: str = ""
) -> Relabelling:
    """Say what a change would do, or raise InputError if it is a slip."""
    if not (old and all(old) and (new or action == "drop")):
        raise InputError("a class needs a name")
    classes, labels = model.classes, held(model, scope)
    if action == "merge":
        new = classes.aliases.current(new, scope) or new
    going, there = _going(classes.aliases, labels, old, new, scope), _spelt(new, labels)
    if action == "merge" and not there:
        raise InputError(f"{_no_class(new, labels)}. To give a class a new name, rename it")
    if action == "merge" and there in going:
        raise InputError(f"{quote(new)} cannot be merged into itself")
    staying = 0 if there in going else labels.get(there, 0)
    if action == "rename" and going and staying:
        raise InputError(f"{quote(there)} is a class already. To make one of the two, merge them")
    if going and scope:
        _check_room(classes, new)
    elif going and classes.declared and action != "rename" and len(labels) - len(going) < 2:
        raise InputError("a config declares at least two classes, and this would leave fewer")
    name = there if action == "merge" else new
    return Relabelling(action, going, name or None, (staying + sum(going.values())) * bool(new))


def begin(model: Model, change: ClassChange, retired: Retired = ()) -> None:
    """Make the old names aliases, and move their counts. The tables must be whole."""
    classes, aliases = model.classes, model.classes.aliases
    change = structs.replace(change, is_pending=True)
    change.ends = change.ends if change.new in aliases else {}  # Only a name in reuse needs them.
    if change.tenant:
        tenants = model.tenants
        change.first_tick = tenants.first_tick(change.tenant) if tenants else classes.clock + 1
    classes.record([*aliases.changes, change])
    if change.new:
        _move(model, change, retired)


def finish(model: Model, retired: Retired = ()) -> None:
    """End the change that is pending. A drop takes away whatever its classes still have."""
    *earlier, change = model.classes.aliases.changes
    if not change.new:
        _move(model, change, retired)
    model.classes.record([*earlier, structs.replace(change, is_pending=False)])


def follow_in_spec(spec: ModelSpec, change: ClassChange) -> ModelSpec:
    """The settings as a change leaves them. In a merge, the class that stays keeps its costs."""
    if change.tenant:
        return spec
    settings, new = spec.settings(), change.new
    model = settings.get("model", {})

    def followed(table: dict[str, Any]) -> dict[str, Any]:
        staying = {class_key(name) for name in table} - change.keys
        heir = "" if class_key(new) in staying else new
        named = ((heir if class_key(name) in change.keys else name, table[name]) for name in table)
        return {name: value for name, value in named if name}

    if model.get("classes"):
        model["classes"] = list(followed(dict.fromkeys(model["classes"])))
    if model.get("descriptions"):
        model["descriptions"] = followed(model["descriptions"])
    if isinstance(before := model.get("prior"), dict):
        prior = followed(before)
        for name in (name for name in prior if class_key(name) == class_key(new)):
            prior[name] += sum(before.values()) - sum(prior.values())
        model["prior"] = {name: prior[name] / (sum(prior.values()) or 1) for name in prior}
    if spec.classes_are_actions and class_key(model.get("fallback") or "") in change.keys:
        model["fallback"] = new or None
    tenants = settings.get("tenants") or {}
    for tenant, texts in (described := tenants.get("descriptions", {})).items():
        described[tenant] = followed(texts)
    for loss in (settings.get("loss") or {}, *tenants.get("loss", {}).values()):
        loss |= {action: followed(row) for action, row in loss.items() if isinstance(row, dict)}
    return spec if settings == spec.settings() else ModelSpec.parse(settings)


def _move(model: Model, change: ClassChange, retired: Retired) -> None:
    classes, scope, new = model.classes, change.tenant, change.new
    labels, weights = (totals.tolist() for totals in _totals(model, scope))
    sources, going = dict(_sources(model, change)), []
    for slot in sources:
        there = classes.slot(new)
        if new and not scope and (there in (-1, slot) or not classes.labels[there]):
            classes.rename(slot, new)  # Tables know a class by its slot, so none of them changes.
        elif labels[slot] and slot != there:
            going.append(slot)
    if going:
        target = classes.slot_for(new) if new else None
        for table in (table for term in (*model.terms, *retired) for table in term.counted):
            table.move(going, target, scope)
        if model.tenants:
            model.tenants.move(going, target, scope)
        for slot in going:
            classes.move(slot, target, labels[slot], weights[slot])
    held = labels if classes.rate else weights
    moved = {class_key(name): held[slot] for slot, name in sources.items()}
    model.head.relabel(moved, class_key(new), scope)


def _sources(model: Model, change: ClassChange) -> Iterator[tuple[int, str]]:
    """The slots of the classes that go. One that only a stale config calls so is not among them."""
    for name in change.old:
        slot = model.classes.slot(name)
        if slot >= 0 and class_key(model.classes.stored_names[slot]) == class_key(name):
            yield slot, name


def _totals(model: Model, scope: str) -> tuple[Ints, Floats]:
    """By slot: the labels of a tenant, or of all, and what they weigh."""
    classes = model.classes
    if scope and model.tenants:
        return model.tenants.totals(scope)
    return classes.labels * (not scope), classes.weights * (not scope)


def _going(
    aliases: Aliases, labels: dict[str, int], old: Sequence[str], new: str, scope: str
) -> dict[str, int]:
    """As in `Relabelling`. A former name is passed over if it stands for `new` already."""
    going, names = {}, {class_key(name): name for name in labels}
    for name in old:
        now = aliases.current(name, scope)
        if spelt := names.get(class_key(name)):
            going[spelt] = labels[spelt]
        elif class_key(name) == class_key(new) != class_key(now):  # This frees a former name.
            going[name] = 0
        elif class_key(now) != class_key(new) or name not in aliases:
            raise InputError(_no_class(name, labels, now))
    return going


def _check_room(classes: Classes, name: str) -> None:
    """For a class that one tenant takes, while the old one stays for the others."""
    for problem in classes.undeclared([name]).values():
        raise InputError(f"{problem}. Declare it before a tenant takes it")
    if classes.surplus([name]):
        raise InputError(f"a model has at most {limits.CLASSES:,} classes")


def _spelt(name: str, labels: dict[str, int]) -> str:
    """A class's name as the model has it; empty if it has no such class."""
    return next((own for own in labels if class_key(own) == class_key(name)), "")


def _no_class(name: str, labels: dict[str, int], now: str | None = None) -> str:
    if now is not None and class_key(now) != class_key(name):
        return f"{quote(name)} " + (f"is now {quote(now)}" if now else "has been dropped")
    return unknown(name, "a class", labels) if labels else "there are no classes yet"
