"""The batch step, its commit order and the label ledger."""
