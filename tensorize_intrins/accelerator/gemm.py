"""The array as a matrix unit. GEMV is its step; GEMM and convolution are loops over that."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.accel import isa, timing
from tilewright.accel.config import Config
from tilewright.accel.isa import ElementwiseOp, Gemm, Instruction, Result, SparseGemm
from tilewright.accel.sparse_weights import SPARSE_SCOPE
from tilewright.accel.units.array import tile_inputs
from tilewright.accel.units.epilogue import as_elementwise
from tilewright.accel.units.windowed import can_read_both_inputs
from tilewright.compiler.accelerator.codegen.calls import Extents, Instructions, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, Scalar
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import BoundOperand, Flexible, Intrinsic, may_be_padded
from tilewright.compiler.ops.arithmetic import centered
from tilewright.tensorize_intrins.accelerator.common import (
    Limits,
    array_operands,
    int8_scalar,
    requantized_per_channel,
    scalar_fields,
    weight_fields,
    window_fields,
)
from tilewright.tensorize_intrins.accelerator.epilogues import NO_EPILOGUE, Epilogue, all_epilogues
from tilewright.tensorize_intrins.accelerator.streaming import streamed

_NO_SECOND_INPUT: dict[str, Any] = {
    name: value for name, value in vars(isa.Epilogue()).items() if name not in vars(isa.Tabled())
}


def intrinsics(config: Config) -> list[Intrinsic]:
    results = (Result.INT8, Result.INT32)
    plain = [declare(config, result) for declare in (gemv, gemm) for result in results]
    epilogues = all_epilogues(config)
    # uint8 is a model's own input, which its first layer has nothing to add to.
    of_first_layers = [NO_EPILOGUE, *(e for e in epilogues if e.op in (None, ElementwiseOp.PRELU))]
    found = plain
    for sparse in kinds_of_weights(config):
        if sparse:
            found += [gemm(config, result, sparse=True) for result in results]
        found += [gemm(config, epilogue=each, sparse=sparse) for each in epilogues]
        found += [gemm(config, epilogue=e, dtype="uint8", sparse=sparse) for e in of_first_layers]
    return found


def kinds_of_weights(config: Config) -> tuple[bool, ...]:
    """Whether they are sparse. Dense ones come first and win a tie, as they have no indices."""
    return (False, True) if config.gemm.is_sparse else (False,)


def gemv(config: Config, result: Result = Result.INT8) -> Intrinsic:
    """One vector times a matrix."""
    limits, block_in, block_out = Limits.of(config), config.gemm.block_in, config.gemm.block_out
    k = te.reduce_axis(limits.channels, "k")
    vector = te.placeholder((k.extent,), "int8", "input")
    weights = te.placeholder((limits.channels, k.extent, block_in, block_out), "int8", "weights")

    def element(c: Var) -> Expr:
        weight = weights[c // block_out, k // block_in, k % block_in, c % block_out]
        return _dot(vector[k], weight, (k,), c, result)

    return Intrinsic(
        _name("gemv", result),
        te.compute((limits.channels,), element),
        _implementation(config, result),
        array_operands(config, (None, config.multipliers, block_out, 1), result),
        {"c": Flexible(block_out), "k": Flexible(block_in)},
    )


def gemm(
    config: Config,
    result: Result = Result.INT8,
    limits: Limits | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
    dtype: str = "int8",
    sparse: bool = False,
) -> Intrinsic:
    """A grid of windows times a matrix; each tap of a window is a run of bytes. A `sparse` one
    computes the same, with tiles that are twice as tall, on weights that have the pattern 2:4."""
    side, taps, channels = limits or Limits.of(config)
    block_in, block_out = tile_inputs(config, sparse), config.gemm.block_out
    ky, kx, k = te.reduce_axis(taps, "ky"), te.reduce_axis(taps, "kx"), te.reduce_axis(channels)
    image = te.placeholder((side, side, taps, taps, channels), dtype, "input")
    shape = (channels, taps, taps, channels, block_in, block_out)
    weights = te.placeholder(shape, "int8", "weights")
    operands = array_operands(
        config, (None, None, None, block_in * block_out, block_out, 1), result
    )
    if sparse:
        operands["weights"] = replace(
            operands["weights"], scope=SPARSE_SCOPE, alignment_bytes=block_in * block_out
        )

    def element(y: Var, x: Var, c: Var) -> Expr:
        zero = _input_zero(dtype, dtype)
        tap = may_be_padded(image[y, x, ky, kx, k], zero, along=[(y, ky), (x, kx, k)])
        weight = weights[c // block_out, ky, kx, k // block_in, k % block_in, c % block_out]
        return epilogue.applied(_dot(tap, weight, (ky, kx, k), c, result), y, x, c)

    return Intrinsic(
        _name("sparse_gemm" if sparse else "gemm", result)
        + "_uint8" * (dtype == "uint8")
        + epilogue.suffix,
        te.compute((side, side, channels), element),
        _implementation(config, result, epilogue, is_unsigned=dtype == "uint8", sparse=sparse),
        operands | epilogue.operands,
        dict.fromkeys(("y", "x", "ky", "kx"), Flexible())
        | {"c": Flexible(block_out), "k": Flexible(block_in)},
    )


def _name(stem: str, result: Result) -> str:
    return stem if result == Result.INT8 else f"{stem}_int32"


def _input_zero(input_dtype: str, dtype: str) -> Scalar:
    limits = np.iinfo(input_dtype)
    return Scalar("input_zero", dtype, (limits.min, limits.max))


def _dot(value: Expr, weight: Expr, axes: tuple[Var, ...], c: Var, result: Result) -> Expr:
    left = centered(value, _input_zero(value.dtype, "int32"))
    total = te.sum(left * centered(weight, int8_scalar("weight_zero", "int32")), axes)
    return requantized_per_channel(total, c) if result == Result.INT8 else total


def _implementation(
    config: Config,
    result: Result,
    epilogue: Epilogue = NO_EPILOGUE,
    is_unsigned: bool = False,
    sparse: bool = False,
) -> Instructions:
    def emit(call: PlacedCall) -> Iterator[Instruction]:
        strides = call.operands["weights"].strides
        tap_strides = {
            f"weights_{axis}_stride": strides[dimension] // config.multipliers
            for dimension, axis in ((1, "ky"), (2, "kx"))
            if call.extents.get(axis, 1) > 1
        }
        fields = window_fields(call, result) | weight_fields(call, config) | scalar_fields(call)
        fields |= tap_strides
        fields |= epilogue.fields(call)
        if is_unsigned:
            fields |= {"unsigned": 1, "input_zero": fields["input_zero"] - 128}
        op = (SparseGemm if sparse else Gemm)(depth=call.extents["k"], **fields)
        if not epilogue.combines or (op.combines and can_read_both_inputs(op, config)):
            yield op
            return
        yield replace(op, **_NO_SECOND_INPUT)
        if op.combines:  # Its two inputs share a bank, so they are read one after the other.
            yield as_elementwise(op)

    def cycles(tile: Extents, operands: Mapping[str, BoundOperand]) -> timing.Count:
        y, x, ky, kx = (tile.get(axis, 1) for axis in ("y", "x", "ky", "kx"))
        reads = ky * kx * timing.ceil_div(tile["k"], tile_inputs(config, sparse))
        return timing.window_steps(config, result, y * x, tile["c"], reads, epilogue.combines)

    how = Instructions(emit, cycles, latency_cycles=epilogue.latency_cycles(config))
    return streamed(how, config, result, epilogue) if config.gemm.is_systolic else how
