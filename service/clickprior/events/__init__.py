"""Taking in impressions and clicks: checked, logged durably, and counted exactly once.

May import: `attributes`, `counts`, `store`.
"""
