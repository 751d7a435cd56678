"""The graph IR: building, matching and rewriting it."""
