"""What single operations cost a board's VexRiscv, beside the report's estimates.

The tables in compiler/host/cost.py and the host's figures in accel/boards.py come from these.
Run it as `python -m benchmarks.soft_core BOARD`.
"""

import sys
from collections.abc import Callable

import numpy as np

import tilewright as tw
from tilewright import te
from tilewright.accel.boards import find_board
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.functions import FUNCTIONS
from tilewright.hardware.on_board import OnBoard

ELEMENTS = 64
Element = Callable[[Expr, Expr], Expr]


def cases() -> dict[tuple[str, str], Element]:
    found: dict[tuple[str, str], Element] = {}
    for dtype in ("int8", "int32", "int64", "float32", "float64"):
        found[dtype, "copy"] = lambda a, _: a
        for name, function in FUNCTIONS.items():
            if function.arity < 3 and np.dtype(dtype).kind in function.domain and dtype != "int8":
                found[dtype, name] = lambda *both, f=function, n=name: te.call(n, *both[: f.arity])
    found["int32", "to float32"] = lambda a, _: a.astype("float32")
    found["float32", "to int32"] = lambda a, _: a.astype("int32")
    found["float32", "to float64"] = lambda a, _: a.astype("float64")
    found["float64", "to float32"] = lambda a, _: a.astype("float32")
    for name in filter(lambda name: name.startswith("rescale"), FUNCTIONS):
        found["int64", name] = lambda a, b, name=name: te.call(name, a, b, -b)
    return found


def host_cycles(board: str, dtype: str, element: Element, elements: int) -> np.ndarray:
    """Estimated and measured, for a model of one layer."""

    def kernel(a: te.Tensor, b: te.Tensor) -> te.Tensor:
        return te.compute(a.shape, lambda i: element(a[i], b[i]))

    tw.graph.register_kernel("measured", kernel)
    builder = tw.graph.GraphBuilder("one operation")
    inputs = (builder.input(name, (elements,), dtype) for name in "ab")
    builder.output("y", builder.apply(tw.graph.CallKernel("measured"), *inputs))
    module = tw.compile(builder.build(), tw.Config.load(board), device="host")
    scale = 1 if dtype.startswith("float") else 5
    values = (np.random.default_rng(0).uniform(0.25, 4, (2, elements)) * scale).astype(dtype)
    system = OnBoard(module, find_board(board), dict(zip("ab", values, strict=True)), silent)
    measured = system.simulate(silent).runs[-1]
    return np.array([system.predicted.end_to_end_cycles, measured.end_to_end_cycles])


def silent(*_: object) -> None:
    pass


def main(board: str, *only: str) -> None:
    print(f"{'Cycles for an element':<32}{'Estimated':>10}{'Measured':>10}")
    for (dtype, name), element in cases().items():
        if not only or dtype in only or name in only:
            estimated, measured = host_cycles(board, dtype, element, ELEMENTS) / ELEMENTS
            print(f"{dtype + ' ' + name:<32}{estimated:>10.0f}{measured:>10.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
