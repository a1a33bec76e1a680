"""From a request to its scores. `pipeline.py` is the path, and the rest is what it calls or is called by.

May import: `attributes`, `counts`, `features`, `models`, `store`.
"""
