"""Fitting a network to a dataset: the schedule, the optimiser, checkpoints, the effects and calibration.

May import: `logs`, `network`, `parallel`, `replay`, `clickprior.attributes`, `clickprior.counts`,
`clickprior.features`, `clickprior.models`, `polars`, `sklearn`, `torch`.
"""
