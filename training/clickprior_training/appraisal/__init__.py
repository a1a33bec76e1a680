"""Judging published versions: `sources` gives the rows, from a log or the history, and `judge` scores and compares.

May import: `evaluate`, `history`, `logs`, `replay`, `starting`, `clickprior.attributes`, `clickprior.events`,
`clickprior.models`, `polars`.
"""
