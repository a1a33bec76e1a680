"""The network: field embeddings, VELF, the history memory, the backbones and the effects.

May import: `logs`, `clickprior.attributes`, `clickprior.features`, `torch`.
"""
