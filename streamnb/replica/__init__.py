"""A process's copy of a stored model: how it follows the store, and how it writes there."""
