"""The one record of the past: a Delta table of impressions, from which stores and retrainings follow.

- In: `updating` runs `folding` for the tail (`settling` joins its events) and `importing` for a log (`staging` reads
  it, and `overlaps` and `matching` find the rows that are known).
- At rest: `table`, with `attachments` beside it, and `catalogue_table` for ads and users.
- Out: `reading` gives rows, with their `content`. `counting` gives counts from `snapshots`, and `syncing` brings a
  store up to them.
- Away: `erasing`, `pruning` and `tidying`.

May import: `logs`, `replay`, `clickprior.attributes`, `clickprior.counts`, `clickprior.events`, `clickprior.models`,
`clickprior.store`, `polars`.
"""
