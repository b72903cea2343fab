"""`streamnb serve`: the worker's pipeline behind HTTP, and the review page.

`service` runs the pipeline, `reviews` serves reviewers, `routes` lists the API, and `application`
puts it behind `guard`.
"""
