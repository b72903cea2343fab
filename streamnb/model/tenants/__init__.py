"""A model for each tenant, which starts from what all have taught.

Every tenant's counts are in one set of tables, under keys that begin with a digest of its name. So
a batch is one pass however many tenants it holds, and a tenant takes only the rows that it uses.
"""
