"""What every store keeps in the same way."""

from streamnb.errors import UnsafeError, quote

FORMAT = 3
"""The version of the stored layout, which any write sets. A later one raises UnsafeError."""

LOG_BYTES = 16 << 20
"""Old log entries go once the log is larger than this. The newest always stays."""
COUNTERS, QUEUE, NEXT = "window", "expiry", b"next"
"""A bulk table of whole numbers, one of numbered rows, and the counter that numbers those."""


def unknown_format(store: str, found: int | str) -> UnsafeError:
    return UnsafeError(
        f"{store} is in format {quote(found)}, and this streamnb reads formats up to {FORMAT}; "
        "upgrade streamnb"
    )
