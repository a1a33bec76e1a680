"""Logs as people have them, read into rows in time order.

May import: `clickprior.attributes`, `clickprior.features`, `polars`.
"""
