"""Bringing what an earlier release stored up to date. Nothing else knows the old layouts.

May import: `counts`, `store`.
"""
