"""The count keys of a config that names none: `candidates` lists and prices them, `evidence` scores them, and
`choosing` spends the budget.

May import: `logs`, `clickprior.attributes`, `clickprior.counts`.
"""
