"""The processes of a `torchrun` job, and the values that they exchange.

May import: `torch`.
"""
