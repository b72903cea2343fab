"""The mathematics. Nothing here does I/O, reads a clock or logs."""
