"""Logs as people have them, read into rows in time order.

May import: `parallel`, `clickprior.attributes`, `clickprior.features`, `polars`.
"""
