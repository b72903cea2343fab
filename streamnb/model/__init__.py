"""The mathematics. Nothing here does I/O, reads a clock or logs.

`naive_bayes` puts it together: prior × likelihoods → posterior → risk. `learning` applies labels,
and `calibration` or `weighing` improves on the posterior. `families` is what several likelihoods
have in common, `tenants` gives each tenant a model, `analysis` explains one, and `tokens` and
`tables` are the machinery beneath.
"""
