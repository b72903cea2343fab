"""Why a store refuses, in the same words whichever store it is."""

from streamnb.errors import ConflictError, UnsafeError, quote
from streamnb.stores.protocol import FORMAT


def head_moved(store: str) -> ConflictError:
    return ConflictError(f"{store}: the model has changed since it was read; try again")


def position_moved(store: str, stream: str) -> ConflictError:
    return ConflictError(f"{store}: the position of {quote(stream)} is not the expected one")


def row_changed(store: str) -> ConflictError:
    return ConflictError(f"{store}: the ledger has changed since it was read; try again")


def empty(store: str) -> ConflictError:
    return ConflictError(f"{store}: there is no model, so no position can move")


def unknown_format(store: str, found: int | str) -> UnsafeError:
    return UnsafeError(
        f"{store} is in format {quote(found)}, and this streamnb reads formats up to {FORMAT}; "
        "upgrade streamnb"
    )
