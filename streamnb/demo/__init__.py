"""A generated stream of payments, and the worker at work on it."""
