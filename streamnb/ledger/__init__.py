"""Remembering events by id, so that their labels can come late, be corrected and be undone."""
