"""The feature core: the one path from attributes and events to network inputs, in training and serving."""
