"""A fitted network as the files of a version: ONNX graphs, tables and int8, checked against torch.

May import: `evaluate`, `fit`, `network`, `replay`, `clickprior.features`, `clickprior.models`, `onnxruntime`,
`torch`.
"""
