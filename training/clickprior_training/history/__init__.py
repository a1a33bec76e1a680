"""What the service has seen already: its event log as rows, joined to a log without repeats, its stalls, and
the facts that a log gives the catalogue.

May import: `logs`, `replay`, `clickprior.attributes`, `clickprior.events`, `clickprior.features`, `clickprior.store`,
`polars`.
"""
