"""How good a model is on rows that it has not learnt from: metrics, their noise, the report and the gate.

May import: `fit`, `logs`, `parallel`, `replay`, `clickprior.features`, `clickprior.models`, `polars`, `sklearn`.
"""
