"""Cutting blocks into tiles and bands that fit the scratchpads, and ranking the ways to do it."""
