"""Cells, the records that hold them, and the loops that count events into them and read them.

May import: `attributes`.
"""
