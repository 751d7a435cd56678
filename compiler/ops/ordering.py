"""Sorting and sampling."""
