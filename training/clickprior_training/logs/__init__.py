"""Logs as people have them, read into rows in time order. Nothing here needs torch."""
