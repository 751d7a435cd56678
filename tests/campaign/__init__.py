"""Random graphs on random machines, against LiteRT. `docs/contributing.md` says how to run it."""
