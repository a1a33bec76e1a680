"""A simulated ad world whose true click probabilities are known, and the demo's traffic from it.

May import: `clickprior.client`, `polars`.
"""
