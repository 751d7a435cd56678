"""The graph IR: building, matching, rewriting and storing it."""
