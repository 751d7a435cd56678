"""Sorts and running sums beside NumPy's, each as a whole `run` of a compiled graph."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from benchmarks.host import RNG, Contest, Run, best_seconds
from benchmarks.tables import markdown

ONE_ROW = (1_000_000,)
SQUARE = (1000, 1000)
BEST = 5
TARGETS = {"cumsum": 2, "sort": 5}
"""For one row of float32, as multiples of NumPy's time."""


def graph_run(name: str, x: Any, **attributes: int) -> Run:
    builder = tw.graph.GraphBuilder(name)
    result = builder.apply(tw.graph.op(name, **attributes), builder.input("x", x.shape, x.dtype))
    builder.output("y", result)
    module = tw.compile(builder.build())
    return lambda: module.run(x).outputs["y"]


def contest(name: str, shape: tuple[int, ...], axis: int = -1, dtype: str = "float32") -> Contest:
    x = RNG.standard_normal(shape).astype(dtype)
    if name == "topk":
        ours, peer = graph_run(name, x, axis=axis, count=BEST), "argpartition"
        theirs = partial(np.argpartition, x, -BEST, axis)
        expected = np.argsort(-x, axis, stable=True).take(range(BEST), axis)
    else:
        ours, peer, theirs = (
            graph_run(name, x, axis=axis),
            name,
            partial(getattr(np, name), x, axis),
        )
        expected = np.argsort(x, axis, stable=True) if name == "argsort" else theirs()
    np.testing.assert_array_equal(ours(), expected)
    workload = f"`{name}`, {dtype}{list(shape)}" + f", axis {axis}" * (len(shape) > 1)
    most_time = TARGETS.get(name, np.inf) if (shape, dtype) == (ONE_ROW, "float32") else np.inf
    return Contest(workload, f"`{peer}`", ours, theirs, most_time)


def contests() -> Iterator[Contest]:
    yield from (contest(name, ONE_ROW) for name in ("cumsum", "sort", "argsort", "topk"))
    yield contest("cumsum", SQUARE, axis=0)
    yield contest("sort", ONE_ROW, dtype="float64")
    yield from (contest("sort", (ONE_ROW[0] // length, length)) for length in (8, 100, 1000))
    yield contest("sort", SQUARE, axis=0)


def table() -> str:
    rows = []
    for each in contests():
        ours, theirs = best_seconds(each)
        times = f"{ours * 1e3:.2f}", each.peer, f"{theirs * 1e3:.2f}", f"{ours / theirs:.2f}"
        met = "met" if ours <= each.most_time * theirs else "missed"
        target = f"≤ {each.most_time}, {met}" if each.most_time < np.inf else ""
        rows.append((each.workload, *times, target))
    headings = "Tilewright, ms", "NumPy's", "NumPy, ms", "Time ÷ NumPy's"
    return markdown(("Workload", *headings, "Target"), rows)
