"""Reading the values in users' fields. Nothing here knows a model."""
