"""Model versions: their files, running them, and which ones are in use.

May import: `attributes`, `counts`, `features`, `store`, `onnxruntime`.
"""
