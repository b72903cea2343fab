"""The stated limits. Input past one of them is refused."""

EVENT_BYTES = 1 << 20
NESTING = 64
CLASSES = 1_000
NAME_BYTES = 512
"""An id, a label, a labeler or a categorical value."""
MAGNITUDE = 1e100
WEIGHT = 1e6
"""Of one label. Taking a larger one out again would cost small counts their precision."""
TOKEN_BYTES = 256
"""A longer token is skipped, not refused."""
BATCH_BYTES = 2 << 20
"""A batch ends once it holds this much, which bounds the work of one write to the store."""
SKEW_SECONDS = 5.0
"""A record that is dated further ahead of the clock is misdated."""
