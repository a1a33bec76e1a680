"""The network: field embeddings, VELF, the history memory and the backbones."""
