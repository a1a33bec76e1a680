"""A log played through the counts in time order, then split and surveyed for training, or scored.

May import: `logs`, `parallel`, `clickprior.attributes`, `clickprior.counts`, `clickprior.features`,
`clickprior.models`, `sklearn`.
"""
