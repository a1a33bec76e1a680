"""Values and readings as the network's inputs: the one path, in training and in serving.

May import: `attributes`, `counts`.
"""
