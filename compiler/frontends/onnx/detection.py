"""Choosing among a detector's boxes."""
