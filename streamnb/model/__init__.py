"""The mathematics. Nothing here does I/O, reads a clock or logs.

The whole method is in three files: `model` (terms, and the posterior that they give), `head` (their
weights) and `learning` (the loop). `likelihoods` has a file for each type of feature, and `terms`
one for each kind of evidence. `tables` and `tokens` are the machinery beneath.
"""
