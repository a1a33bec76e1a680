"""Taking in impressions and clicks: checked, logged durably, and counted exactly once. Ads and users too.

May import: `attributes`, `counts`, `store`.
"""
