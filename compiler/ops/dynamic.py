"""Quantising with scales that each run finds in its own data."""
