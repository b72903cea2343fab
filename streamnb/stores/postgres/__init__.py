"""The store for a ledger that is larger than memory."""
