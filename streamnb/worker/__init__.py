"""The worker: the loop, and the pipeline that each batch goes through."""
