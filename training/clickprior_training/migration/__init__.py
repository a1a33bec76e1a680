"""Reading what the first release stored into the history: its store, of format 1, and its event log, `v1`.

May import: `history`, `clickprior.attributes`, `clickprior.counts`, `clickprior.events`, `clickprior.store`, `polars`.
"""
