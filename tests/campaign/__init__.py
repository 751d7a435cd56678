"""Random graphs on random machines. `docs/contributing.md` says how to run it."""
