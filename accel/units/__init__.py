"""The interface of a unit, and the built-in units."""
