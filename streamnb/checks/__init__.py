"""The flaws of a file that would make an evaluation promise more than new events will get."""
