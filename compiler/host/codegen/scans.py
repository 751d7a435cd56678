"""Code for running sums, and for sampling by them."""

from functools import partial

from tilewright.compiler.host.codegen.builder import Value
from tilewright.compiler.host.codegen.frames import Array, Frame
from tilewright.compiler.host.codegen.functions import cast
from tilewright.compiler.loops.algorithms import Sampling, Scan

_VECTORS_OF_ROWS = 4
"""Neighbouring rows advance together, so that each step uses whole cache lines."""


def emit_scan(scan: Scan, frame: Frame) -> None:
    function, (outer, length, inner) = frame.function, scan.rows

    def rows_from(block: Value, column: Value, lanes: int) -> None:
        start = block * (length * inner) + column
        values, sums = (array.after(start, stride=inner) for array in frame.arguments)
        total = function.variable(function.constant(0, sums.dtype).broadcast(lanes))
        with function.counting(length) as step:
            index = step.like(length - 1) - step if scan.reverse else step
            before = total.get()
            total.set(before + values.vector(index, lanes))
            sums[index] = before if scan.exclusive else total.get()

    with function.counting(outer) as block:
        function.in_vectors(inner, _VECTORS_OF_ROWS * frame.lanes, partial(rows_from, block))


def emit_sampling(sampling: Sampling, frame: Frame) -> None:
    function, (probabilities, uniform, positions) = frame.function, frame.arguments
    sums = frame.scratch("float64", sampling.length)
    with function.counting(sampling.rows) as row:
        total, last = function.variable(function.constant(0, "float64")), function.variable(-1)
        with function.counting(sampling.length) as index:
            weight = cast(probabilities[row * sampling.length + index], "float64")
            total.set(total.get() + (weight > 0).select(weight, 0))
            last.set((weight > 0).select(index, last.get()))
            sums[index] = total.get()
        with function.counting(sampling.draws) as draw:
            at = row * sampling.draws + draw
            share = cast(uniform[at], "float64") * total.get()
            # A share below zero would be passed by leading entries of no weight.
            found = _first_above((share < 0).select(share.like(0), share), sums, sampling.length)
            positions[at] = found.intrinsic("smin", last.get())


def _first_above(bound: Value, rising: Array, length: int) -> Value:
    """A binary search with no branch on the data. It gives the last position if none is above."""
    function = bound.function
    low, left = function.variable(0), function.variable(length)
    with function.repeating(lambda: left.get() > 1):
        half = left.get() >> 1
        middle = low.get() + half
        low.set((rising[middle - 1] > bound).select(low.get(), middle))
        left.set(left.get() - half)
    return low.get()
