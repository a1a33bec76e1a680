"""What the service has seen already: its event log as rows, joined to a log without repeats, and its stalls.

May import: `logs`, `replay`, `clickprior.attributes`, `clickprior.events`, `clickprior.features`, `clickprior.store`.
"""
