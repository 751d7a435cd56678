"""Pieces that the descriptions and emitters of compute instructions share."""

from typing import Any, NamedTuple

from tilewright.accel.codec import field_limit
from tilewright.accel.config import Config
from tilewright.accel.fixed_point import MAX_SHIFT
from tilewright.accel.isa import Gemm, Result, Rounding
from tilewright.accel.memories import Memory, row_bytes
from tilewright.compiler.accelerator.codegen.calls import Placed, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, Scalar
from tilewright.compiler.loops.functions import rescale_function
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Operand, one_of
from tilewright.compiler.ops.arithmetic import saturate

ON_CHIP = Operand(Memory.ACTIVATION)


class Limits(NamedTuple):
    """The largest extents that an instruction's fields hold."""

    side: int
    taps: int
    channels: int

    @classmethod
    def of(cls, config: Config) -> "Limits":
        return cls(*(field_limit(Gemm, f, config) for f in ("width", "kernel_width", "channels")))


def int8_scalar(name: str, dtype: str) -> Scalar:
    return Scalar(name, dtype, (-128, 127))


def scale_scalars(prefix: str = "", least_shift: int = 0) -> tuple[Scalar, Scalar]:
    return (
        Scalar(f"{prefix}multiplier", "int64", (0, (1 << 31) - 1)),
        Scalar(f"{prefix}shift", "int64", (least_shift, MAX_SHIFT)),
    )


def requantized(value: Expr, multiplier: Expr, shift: Expr, prefix: str = "") -> Expr:
    """The output stage. Its scalars are named after the instruction fields that they fill."""
    functions = [rescale_function(rounding) for rounding in Rounding]
    scaled = one_of(f"{prefix}rounding", functions, value.astype("int64"), multiplier, shift)
    zero, low, high = (int8_scalar(prefix + n, "int64") for n in ("output_zero", "low", "high"))
    return saturate(scaled + zero, low, high)


def requantized_per_channel(total: Expr, channel: Var) -> Expr:
    records = te.placeholder((channel.extent, 3), "int32", "parameters")
    bias, multiplier, shift = (records[channel, word].astype("int64") for word in range(3))
    return requantized(total.astype("int64") + bias, multiplier, shift)


def array_operands(
    config: Config, weight_strides: tuple[int | None, ...], result: Result
) -> dict[str, Operand]:
    def packed(memory: Memory, strides: tuple[int | None, ...]) -> Operand:
        return Operand(memory, strides, row_bytes(memory, config), packed=True)

    operands = {"input": ON_CHIP, "weights": packed(Memory.WEIGHT, weight_strides)}
    if result == Result.INT8:
        operands["parameters"] = packed(Memory.PARAMETER, (3, 1))
    return operands | {"output": ON_CHIP}


def scalar_fields(call: PlacedCall) -> dict[str, Any]:
    fields = dict(call.scalars)
    for name in fields.keys() & {"rounding", "final_rounding"}:
        fields[name] = Rounding(fields[name])
    return fields


def result_fields(call: PlacedCall, y: str = "y", x: str = "x") -> dict[str, Any]:
    """The fields of `Compute`, less the input's address. `y` and `x` name the two outer axes."""
    source, output = call.operands["input"], call.operands["output"]
    return {
        "height": call.extents.get(y, 1),
        "width": call.extents.get(x, 1),
        "channels": call.extents["c"],
        "output": output.address,
        "output_y_stride": output.step(y),
        "output_x_stride": output.step(x),
        "y_stride": source.step(y),
        "x_stride": source.step(x),
    }


def window_fields(call: PlacedCall, result: Result, transposed: bool = False) -> dict[str, Any]:
    """The fields of `Windowed` that place it. If `transposed`, the hardware's x is the call's y."""
    (y, ky), (x, kx) = (("y", "ky"), ("x", "kx"))[:: -1 if transposed else 1]
    source = call.operands["input"]
    top, row_limit = _real_range(call, source, (y, ky))
    left, column_limit = _real_range(call, source, (x, kx, "k"))
    address = source.address + top + left
    if row_limit <= 0 or column_limit <= 0:
        address = top = left = row_limit = column_limit = 0
    return result_fields(call, y, x) | {
        "input": address,
        "kernel_height": call.extents.get(ky, 1),
        "kernel_width": call.extents.get(kx, 1),
        "ky_stride": source.step(ky),
        "kx_stride": source.step(kx),
        "top": top,
        "left": left,
        "row_limit": row_limit,
        "column_limit": column_limit,
        "resume": int(not call.first),
        "result": result if call.last else Result.PARTIAL,
        "accumulator": call.accumulator,
    }


def _real_range(call: PlacedCall, source: Placed, axes: tuple[str, ...]) -> tuple[int, int]:
    """Along one side of the image: the bytes of padding, then those both real and reached."""
    reach = 1
    for axis in axes:
        if (extent := call.extents.get(axis, 1)) != 1:
            reach += (extent - 1) * source.step(axis)
    bound = next((b for b in source.bounds if axes[0] in b.axes), None) if source.bounds else None
    if bound is None or bound.limit is None:
        return 0, reach
    before = max(-bound.start, 0)
    return before, min(bound.limit - bound.start, reach) - before


def weight_fields(call: PlacedCall, config: Config) -> dict[str, Any]:
    weights, tile = call.operands["weights"], config.multipliers
    several = call.extents["c"] > config.gemm.block_out
    fields = {
        "weights": weights.address // tile,
        "weights_block_stride": weights.strides[0] // tile if several else 0,
    }
    if "parameters" in call.operands:
        size = row_bytes(Memory.PARAMETER, config)
        fields["parameters"] = call.operands["parameters"].address // size
    return fields
