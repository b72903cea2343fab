"""Weighing the evidence: P(c|x) = softmax over c of Σ_k w_k · e_k(c).

Each e_k is a *view*: what one table of counts says of the class. `plan` says which views a config
has, and `text`, `cells`, `numbers` and `recent` count and score them. `weights` learns the w_k, and
`combination` puts the two together.
"""
