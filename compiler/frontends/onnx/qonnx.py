"""QONNX's quantisers, which round floats to a grid of any number of bits and give floats again.

Where the grid fits an integer type, they are imported as ONNX's own quantise and dequantise, so
that one lowering makes the integer layers for both.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx.handlers import Handler, check_choice, handles, known
from tilewright.compiler.frontends.onnx.opsets import QONNX_DOMAINS
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Clip, Dequantize, DequantizeChannels, Quantize

_MOST_BITS = 64
_EITHER_WAY = {"ROUND": "round_even", "HALF_EVEN": "round_even", "CEIL": "ceil", "FLOOR": "floor"}
_BY_MAGNITUDE = {
    "UP": ("ceil", 0.0),
    "DOWN": ("floor", 0.0),
    "HALF_UP": ("floor", 0.5),
    "HALF_DOWN": ("ceil", -0.5),
}
"""The rounding modes that keep the sign: the function of the magnitude, and what is added first."""


@dataclass(frozen=True)
class _Grid:
    """The reals `(steps - zero) * scale`, for whole `steps` from `low` to `high`."""

    scale: NDArray[np.float32]
    zero: NDArray[np.float32]
    low: int
    high: int

    def storage(self) -> tuple[str, int] | None:
        """A type that holds the steps and the zero points, once a number is taken from them."""
        if (self.zero != np.rint(self.zero)).any():
            return None
        least, most = min(self.low, self.zero.min()), max(self.high, self.zero.max())
        for limits in np.iinfo(np.int8), np.iinfo(np.int16):
            for shift in 0, -limits.min:
                if limits.min <= least - shift and most - shift <= limits.max:
                    return limits.dtype.name, shift
        return None

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.ndim == self.zero.ndim == 0


def _handles(*op_types: str) -> Callable[[Handler], Handler]:
    return handles(*(f"{domain}.{op_type}" for domain in QONNX_DOMAINS for op_type in op_types))


def _parameter(value: Value) -> NDArray[np.float32]:
    """One that is the same everywhere becomes a scalar."""
    data = known(value).astype(np.float32)
    if not data.size or not np.isfinite(data).all():
        raise TilewrightError(f"'{value.name}' must hold finite numbers; export the model again")
    return np.asarray(data.flat[0]) if (data == data.flat[0]).all() else data


def _scale(value: Value) -> NDArray[np.float32]:
    if (least := (scale := _parameter(value)).min()) <= 0:
        raise TilewrightError(f"the scale '{value.name}' is {least}; it must be positive")
    return scale


def _bit_width(value: Value) -> int:
    bits = _parameter(value)
    if bits.ndim or bits != int(bits) or not 1 <= bits <= _MOST_BITS:
        raise TilewrightError(
            f"the bit width '{value.name}' must be one whole number from 1 to {_MOST_BITS}"
        )
    return int(bits)


def _range(bits: int, signed: int, narrow: int) -> tuple[int, int]:
    if signed:
        return -(1 << bits - 1) + bool(narrow), (1 << bits - 1) - 1
    return 0, (1 << bits) - 1 - bool(narrow)


def _broadcast(emit: Emitter, x: Value, *parameters: Value) -> Value:
    shape = np.broadcast_shapes(*(each.shape for each in parameters))
    return emit.expand(emit.cast(x, "float32"), shape)


def _with(emit: Emitter, function: str, x: Value, operand: Any) -> Value:
    """An operand that changes nothing adds no node."""
    if np.all(operand == (0 if function in ("add", "subtract") else 1)):
        return x
    return emit.binary(function, x, emit.constant(np.asarray(operand, np.float32)))


def _in_steps(emit: Emitter, x: Value, scale: Any, zero: Any) -> Value:
    return _with(emit, "add", _with(emit, "divide", x, scale), zero)


def _from_steps(emit: Emitter, steps: Value, scale: Any, zero: Any) -> Value:
    return _with(emit, "multiply", _with(emit, "subtract", steps, zero), scale)


def _rounded(emit: Emitter, x: Value, mode: str) -> Value:
    check_choice("rounding_mode", mode, (*_EITHER_WAY, *_BY_MAGNITUDE))
    if mode in _EITHER_WAY:
        return emit.unary(_EITHER_WAY[mode], x)
    function, offset = _BY_MAGNITUDE[mode]
    magnitude = emit.unary(function, _with(emit, "add", emit.unary("abs", x), offset))
    return emit.binary("multiply", emit.unary("sign", x), magnitude)


def _clipped(emit: Emitter, steps: Value, grid: _Grid) -> Value:
    return emit.apply(Clip(float(grid.low), float(grid.high)), steps)


def _signs(emit: Emitter, x: Value) -> Value:
    return emit.where(emit.binary("greater_equal", x, 0), 1, -1)


def _reals(emit: Emitter, steps: Value, grid: _Grid) -> Value:
    """From whole floats on the grid, by way of integers where a layer could use those."""
    dtype, shift = grid.storage() or (None, 0)
    if steps.data is not None and dtype == "int8" and len(steps.shape) > 1:  # A vector is a bias.
        arrays = (steps.data - shift).astype(dtype), grid.scale, (grid.zero - shift).astype(dtype)
        return emit.defer(DequantizeChannels(), *map(emit.constant, arrays))
    if steps.data is None and dtype and grid.is_per_tensor:
        stored = emit.apply(Quantize(1.0, -shift, dtype), steps)
        return emit.apply(Dequantize(float(grid.scale), int(grid.zero) - shift), stored)
    return _from_steps(emit, steps, grid.scale, grid.zero)


def _as_quantize(grid: _Grid, mode: str) -> Quantize | None:
    """The operator that rounds in the same way, which the layer before it can take over. It adds
    the zero point after rounding and QONNX adds it before, so ties must not depend on that."""
    if not grid.is_per_tensor or not (storage := grid.storage()):
        return None
    (dtype, shift), scale, zero = storage, float(grid.scale), int(grid.zero)
    if _EITHER_WAY.get(mode) == "round_even" and zero % 2 == 0:
        return Quantize(scale, zero - shift, dtype, Rounding.EVEN)
    if mode == "HALF_UP" and zero == 0:
        return Quantize(scale, -shift, dtype, Rounding.AWAY)
    return None


@_handles("Quant", "IntQuant")
def _quant(
    emit: Emitter,
    x: Value,
    scale: Value,
    zero: Value,
    bit_width: Value,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "ROUND",
) -> Value:
    x, bits, mode = _broadcast(emit, x, scale, zero), _bit_width(bit_width), rounding_mode.upper()
    if bits == 1 and signed:  # As in QONNX, one signed bit is -1 or 1.
        grid = _Grid(_scale(scale), _parameter(zero), -1, 1)
        return _reals(emit, _signs(emit, _in_steps(emit, x, grid.scale, grid.zero)), grid)
    grid = _Grid(_scale(scale), _parameter(zero), *_range(bits, signed, narrow))
    if x.data is None and (op := _as_quantize(grid, mode)):
        ends = (float((np.float32(end) - grid.zero) * grid.scale) for end in (grid.low, grid.high))
        stored = emit.apply(op, emit.apply(Clip(*ends), x))
        return emit.apply(Dequantize(op.scale, op.zero_point), stored)
    steps = _clipped(emit, _in_steps(emit, x, grid.scale, grid.zero), grid)
    return _reals(emit, _rounded(emit, steps, mode), grid)


@_handles("BipolarQuant")
def _bipolar_quant(emit: Emitter, x: Value, scale: Value) -> Value:
    grid = _Grid(_scale(scale), np.zeros((), np.float32), -1, 1)
    return _reals(emit, _signs(emit, _broadcast(emit, x, scale)), grid)


@_handles("Trunc")
def _trunc(
    emit: Emitter,
    x: Value,
    scale: Value,
    zero: Value,
    input_bits: Value,
    *outputs: Value,
    rounding_mode: str = "FLOOR",
    signed: int = 1,
    narrow: int = 0,
) -> Value:
    """Its first version ends with the output's bit width. The second has the output's scale ahead
    of that, and clips."""
    if len(outputs) not in (1, 2):
        raise TilewrightError(f"it has {4 + len(outputs)} inputs, and takes 5 or 6")
    x, mode = _broadcast(emit, x, scale, zero, *outputs[:-1]), rounding_mode.upper()
    step, offset, bits = _scale(scale), _parameter(zero), _bit_width(outputs[-1])
    steps = emit.unary("round_even", _in_steps(emit, x, step, offset))
    if len(outputs) == 1:
        fewer = _with(emit, "divide", steps, 2.0 ** (_bit_width(input_bits) - bits))
        return _from_steps(emit, _rounded(emit, fewer, mode), step, offset)
    output_step = _scale(outputs[0])
    divisor = np.exp2(np.rint(np.log2(output_step / step)))
    grid = _Grid(output_step, np.asarray(offset / divisor), *_range(bits, signed, narrow))
    fewer = _clipped(emit, _with(emit, "divide", steps, divisor), grid)
    return _reals(emit, _rounded(emit, fewer, mode), grid)
