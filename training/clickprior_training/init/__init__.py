"""Working out a config from a log: which column is which, and which to leave out.

May import: `logs`, `clickprior.attributes`, `clickprior.features`, `polars`.
"""
