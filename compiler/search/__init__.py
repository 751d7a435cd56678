"""Searching for faster schedules. What measures them is handed in."""
