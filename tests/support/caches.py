"""A graph with a cache, some steps for it, and what NumPy makes of them."""

import numpy as np

from tilewright import graph as g

LENGTH, WIDTH = 48, 20
RANDOM = np.random.default_rng(0)
FIRST = RANDOM.integers(-128, 128, (LENGTH, WIDTH)).astype(np.int8)


def cached(count, reader):
    builder = g.GraphBuilder("cached")
    rows, at = builder.input("rows", (count, WIDTH), "int8"), builder.input("at", (1,), "int32")
    cache = builder.state("cache", FIRST)
    updated = builder.apply(g.op("update_rows"), cache, rows, at, name="update")
    builder.update(cache, updated)
    if reader == "sum":
        result = builder.apply(g.op("add"), updated, updated)
    else:
        result = builder.apply(g.op("quantized_matmul", output=None), rows, updated)
    builder.output("y", result)
    return builder.build()


def steps(count):
    """Positions beyond either end count as that end."""
    at = np.int32([0, 47, 17, -5, 99, 33, 17])
    return {"rows": RANDOM.integers(-128, 128, (len(at), count, WIDTH)).astype(np.int8), "at": at}


def by_numpy(given, reader):
    cache, results = FIRST.copy(), []
    for rows, at in zip(given["rows"], given["at"], strict=True):
        start = np.clip(at, 0, LENGTH - 1) // len(rows) * len(rows)
        cache[start : start + len(rows)] = rows
        results.append(cache + cache if reader == "sum" else rows.astype(np.int32) @ cache.T)
    return np.concatenate(results)
