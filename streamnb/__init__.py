"""Streaming naive Bayes: exact, undoable and explainable."""
