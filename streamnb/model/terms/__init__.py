"""One file for each kind of evidence. `term` says what they all do."""
