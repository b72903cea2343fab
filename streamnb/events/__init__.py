"""The first stages of the pipeline: from bytes to a batch, and from a batch to features."""
