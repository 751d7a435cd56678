"""Pooling, on the address generators and accumulators of the array."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import Instruction, Pool, PoolOp, Result, Rounding
from tilewright.compiler.accelerator.codegen.calls import Extents, Instructions, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import (
    IMMEDIATE,
    BoundOperand,
    Flexible,
    Intrinsic,
    Operand,
    may_be_padded,
)
from tilewright.compiler.ops.arithmetic import centered, saturate
from tilewright.tensorize_intrins.accelerator.common import (
    ON_CHIP,
    Limits,
    int8_scalar,
    requantized,
    scalar_fields,
    scale_scalars,
    window_fields,
)


def intrinsics(config: Config) -> list[Intrinsic]:
    side, taps, channels = Limits.of(config)
    lanes = config.gemm.block_out
    window = te.reduce_axis(taps, "ky"), te.reduce_axis(taps, "kx")
    image = te.placeholder((side, side, taps, taps, channels), "int8", "input")
    counts = te.placeholder((side, side), "int32", "counts")

    def tap(y: Var, x: Var, c: Var, fill: ExprLike) -> Expr:
        ky, kx = window
        return may_be_padded(image[y, x, ky, kx, c], fill, along=[(y, ky), (x, kx)])

    def largest(y: Var, x: Var, c: Var) -> Expr:
        low, high = int8_scalar("low", "int8"), int8_scalar("high", "int8")
        return te.clamp(te.max(tap(y, x, c, -128), window), low, high)

    def rescaled_sum(y: Var, x: Var, c: Var) -> Expr:
        value = tap(y, x, c, int8_scalar("input_zero", "int8"))
        total = te.sum(centered(value, int8_scalar("input_zero", "int32")), window)
        return requantized(total, *scale_scalars())

    def average(y: Var, x: Var, c: Var) -> Expr:
        mean = call("divide_rounded", te.sum(tap(y, x, c, 0).astype("int32"), window), counts[y, x])
        return saturate(mean, int8_scalar("low", "int32"), int8_scalar("high", "int32"))

    def emit_largest(placed: PlacedCall) -> Iterator[Instruction]:
        # Measured from -128, every value is at least the zero that the maximum starts from.
        yield _pool(placed, op=PoolOp.MAX, input_zero=-128, output_zero=-128)

    def emit_average(placed: PlacedCall) -> Iterator[Instruction]:
        """The hardware has no divider, so each region of equal counts gets its reciprocal."""
        table = placed.operands["counts"]
        assert table.data is not None
        shape = placed.extents["y"], placed.extents["x"]
        divisors = np.ndarray(shape, np.int32, table.data, table.address, table.strides)
        row = placed.accumulator
        for rows, columns in itertools.product(_runs(divisors), _runs(divisors.T)):
            region = replace(placed, accumulator=row).narrowed("y", *rows).narrowed("x", *columns)
            yield _pool(region, **_reciprocal(int(divisors[rows[0], columns[0]])))
            if not (placed.first and placed.last):
                blocks = timing.ceil_div(placed.extents["c"], lanes)
                row += blocks * region.extents["y"] * region.extents["x"]

    def cycles(tile: Extents, operands: Mapping[str, BoundOperand]) -> timing.Count:
        positions, reads = tile["y"] * tile["x"], tile["ky"] * tile["kx"]
        return timing.window_steps(config, Result.INT8, positions, tile["c"], reads)

    def declare(
        name: str,
        element: Callable[[Var, Var, Var], Expr],
        emit: Callable[[PlacedCall], Iterable[Instruction]],
        **operands: Operand,
    ) -> Intrinsic:
        return Intrinsic(
            name,
            te.compute((side, side, channels), element),
            Instructions(emit, cycles),
            {"input": ON_CHIP, "output": ON_CHIP, **operands},
            dict.fromkeys(("y", "x", "ky", "kx"), Flexible()) | {"c": Flexible(lanes)},
        )

    return [
        declare("max_pool", largest, emit_largest),
        declare("sum_pool", rescaled_sum, lambda placed: [_pool(placed)]),
        declare("average_pool", average, emit_average, counts=Operand(IMMEDIATE, (None, None))),
    ]


def _pool(placed: PlacedCall, **fields: Any) -> Pool:
    return Pool(**window_fields(placed, Result.INT8), **scalar_fields(placed), **fields)


def _runs(rows: NDArray[np.int32]) -> list[tuple[int, int]]:
    """The ranges of consecutive equal rows."""
    changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1
    return list(itertools.pairwise([0, *changes.tolist(), len(rows)]))


def _reciprocal(count: int) -> dict[str, Any]:
    """Rounded up, so that ties still go away from zero. Its error is under 2**-30 of an int8
    mean, and no other quotient lies that near a tie for counts below 2**22."""
    shift = 30 + (count - 1).bit_length()
    return {"multiplier": -(-(1 << shift) // count), "shift": shift, "rounding": Rounding.AWAY}
