"""`streamnb serve`: the worker's pipeline behind HTTP, and the review page.

`service` runs the pipeline, `reviews` serves reviewers, and `routes` puts both behind `guard`.
"""
