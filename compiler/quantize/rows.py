"""The integer form of softmax and of the norms: their operators, and the constants for those."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.accel.fixed_point import to_fixed_point
from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.fixed_point_rows import FixedPointNorm, FixedPointSoftmax
from tilewright.compiler.ops.nn import LayerNorm, Softmax
from tilewright.compiler.quantize.grids import Grid
from tilewright.compiler.quantize.layers import Operand
from tilewright.compiler.quantize.linear import fraction_bits, whole, with_one_shift
from tilewright.compiler.quantize.vector_layers import arithmetic

_INT32_MAX = (1 << 31) - 1
_LONGEST_DISTANCE = 255
_UNITS_PER_TERM = 320
"""Each power is off by up to half a unit. With this many units in the largest for each term, the
sum of those errors moves a result of 255 steps by less than 0.4 of one."""
_ROUNDED_SQUARES_MARGIN = 2
"""A row that is this many times quieter than the typical one is still scaled to within about 1%."""


def softmax(
    rewriter: Rewriter, node: Node, operands: list[Operand], grid: Grid, within_a_step: bool
) -> Value | None:
    """Unless it must be `within_a_step`, the powers are no wider than the result, and an int8 mask
    is added to int8 logits first. The array can do that as it computes them."""
    op, (logits, *masks) = node.op, operands
    assert isinstance(op, Softmax)
    types = [operand.value.dtype for operand in operands]
    hides = types == ["int8", "int8"] and not within_a_step and op.beta > 0
    if hides:
        logits = _with_hidden_at_the_bottom(rewriter, node, logits, masks.pop(), op.beta)
    count, steps_in_one = logits.value.shape[op.axis], 1 / grid.scale
    step, is_plain = logits.scale * op.beta, logits.value.dtype == "int8" and not masks
    if op.log or op.beta <= 0 or not 1 <= steps_in_one <= 1 << 24 or any(m.zero for m in masks):
        return None
    least_top = 255 if grid.dtype == "int8" else 1 << 15
    if within_a_step:
        least_top = math.ceil(2 * steps_in_one + _UNITS_PER_TERM * count)
    top = min(256 ** math.ceil(least_top.bit_length() / 8) - 1, _INT32_MAX // count)
    if top < least_top or (within_a_step and not (is_plain and grid.dtype == "int8")):
        return None
    # Where distances can exceed the table, its last entry must round to nothing.
    table_step = step if is_plain else max(step, math.log(3 * top) / _LONGEST_DISTANCE)
    powers = whole(top * np.exp(-table_step * np.arange(_LONGEST_DISTANCE + 1)))
    mask_scale = min(masks[0].scale / step, 1 << 14) if masks else 1
    scales = to_fixed_point(step / table_step), to_fixed_point(mask_scale)
    least_peak = np.iinfo(np.int8).min + int(np.count_nonzero(powers)) if hides else None
    return rewriter.apply(
        FixedPointSoftmax(op.axis, steps_in_one, *scales, grid.saturation, least_peak),
        logits.value,
        Value.constant(f"{node.name}/powers", powers),
        *(mask.value for mask in masks),
        name=node.name,
    )


def _with_hidden_at_the_bottom(
    rewriter: Rewriter, node: Node, logits: Operand, mask: Operand, beta: float
) -> Operand:
    offsets = mask._replace(scale=mask.scale / beta)
    add = arithmetic("add", logits, offsets, Grid(logits.scale, logits.zero))
    assert add is not None
    masked = rewriter.apply(add, logits.value, mask.value, name=f"{node.name}/masked")
    return logits._replace(value=masked)


def terms_of_norm(node: Node) -> int:
    assert isinstance(node.op, LayerNorm)
    shape = node.inputs[0].shape
    return math.prod(shape[axis] for axis in {axis % len(shape) for axis in node.op.axes})


def norm(
    rewriter: Rewriter,
    node: Node,
    source: Operand,
    constants: list[Any],
    grid: Grid,
    within_a_step: bool,
    typical: float,
) -> Value | None:
    """Unless it must be `within_a_step`, the gains are int16, which is quicker to read. If the
    `typical` magnitude of an input is enough steps, one sum of rounded squares will do."""
    op, count = node.op, terms_of_norm(node)
    assert isinstance(op, LayerNorm)
    gain, bias = (
        np.asarray(c, np.float64) / grid.scale for c in [*constants, *(1, 0)[len(constants) :]]
    )
    epsilon = op.epsilon / source.scale**2
    bits = fraction_bits(math.sqrt(count) * np.abs(gain).max() + np.abs(bias).max())
    if bits is None or not FixedPointNorm.holds(source.value.dtype, count, epsilon):
        return None
    if within_a_step and grid.dtype != "int8":
        return None
    unit = 2.0 ** (bits - FixedPointNorm.NORMAL_BITS)
    gains, shift = with_one_shift(gain * unit, 30 if within_a_step else 15, 62 - bits)
    fixed = FixedPointNorm(op.axes, op.centred, source.zero, epsilon, shift, bits, grid.saturation)
    least_steps = _ROUNDED_SQUARES_MARGIN * fixed.unit_of_rounded_squares(source.value.dtype, count)
    return rewriter.apply(
        replace(fixed, rounds_squares=typical >= least_steps * source.scale),
        source.value,
        Value.constant(f"{node.name}/gain", gains if within_a_step else gains.astype(np.int16)),
        *([Value.constant(f"{node.name}/bias", whole(bias * 2.0**bits))] if bias.any() else []),
        name=node.name,
    )
