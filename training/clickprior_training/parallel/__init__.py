"""The threads of one process, and the processes of a `torchrun` job with the values that they exchange.

May import: `polars`, `torch`.
"""
