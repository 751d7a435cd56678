"""Bilinear resizing in integers, along the rows and then down the columns.

Nothing is rounded between the two, so the result is that of blending four corners at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import rescale

_EXACT_FLOAT_BITS = 14
"""Of both shares together. float32 has 24, and a sum of bytes times shares up to 1.5 takes 10."""


class _Blend(NamedTuple):
    """Along one axis, a result lies `share / 2**bits` of the way from `first` to `second`."""

    first: Tensor
    second: Tensor
    share: Tensor
    bits: int

    @classmethod
    def of(cls, sources: NDArray[Any], shares: NDArray[Any], extent: int) -> _Blend:
        """A result that is one input alone is given the same neighbour as those after it, so that
        the indices step evenly."""
        first, second = sources.T
        share = np.where(first == second, 0.0, shares[:, 1])
        second = np.where(share == 0, np.minimum(first + 1, extent - 1), second)
        bits = _fraction_bits(share)
        tables = {"first": first, "second": second, "share": share * 2**bits}
        constants = {name: te.constant(v.astype(np.int32), name) for name, v in tables.items()}
        return cls(**constants, bits=bits)

    def at(self, position: Var, read: Callable[[Expr], Expr]) -> Expr:
        """Times `2**bits`."""
        if not self.bits and not np.any(self.share.data):
            return read(self.first[position])
        low, high = (read(ends[position]).astype("int32") for ends in (self.first, self.second))
        return (low << self.bits) + (high - low) * self.share[position]

    def in_halves(self, position: Var, read: Callable[[Expr], Expr]) -> Expr:
        """Twice the blend, made odd if that drops a fraction. It rounds as the whole would."""
        low, high = (read(ends[position]) for ends in (self.first, self.second))
        climb = (high - low).astype("int64") * self.share[position].astype("int64")
        has_fraction = te.minimum(climb & (1 << self.bits) - 1, 1).astype("int32")
        return (low + (climb >> self.bits).astype("int32")) * 2 + has_fraction


def blended_by_axes(image: Tensor, *tables: Tensor, share_bits: int) -> Tensor | None:
    """The bits of `QuantizedBilinear`, unless its shares are floats that round as they blend."""
    if any(table.data is None for table in tables):
        return None
    rows, row_shares, columns, shares = (np.asarray(table.data) for table in tables)
    is_float = shares.dtype == np.float32
    row_shares, shares = (
        s / np.float64(1 if is_float else 2**share_bits) for s in (row_shares, shares)
    )
    batch, height, width, channels = image.shape
    if is_float and height == width == 1:  # The error is far too small to reach the next byte.
        row_shares, shares = (
            np.round(s * 2**share_bits) / 2**share_bits for s in (row_shares, shares)
        )
    elif is_float and _fraction_bits(row_shares) + _fraction_bits(shares) > _EXACT_FLOAT_BITS:
        return None
    if any((s.sum(axis=1) != 1).any() or np.abs(s).max() > 1.5 for s in (row_shares, shares)):
        return None
    down, across = _Blend.of(rows, row_shares, height), _Blend.of(columns, shares, width)

    value_bits = 8 * image.item_bytes

    def along_a_row(n: Var, y: Var | Expr, x: Var, c: Var) -> Expr:
        blend = across.at(x, lambda column: image[n, y, column, c])
        return blend.astype("int16") if 0 < across.bits <= 16 - value_bits else blend

    shape = (batch, height, len(columns), channels)
    wide = te.compute(shape, along_a_row, "wide") if across.bits and down.bits else None

    def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
        if wide and value_bits + down.bits + across.bits > 31:
            halves = down.in_halves(y, lambda row: wide[n, row, x, c])
            return rescale(halves, 1, across.bits + 1, Rounding.AWAY).astype(image.dtype)
        total = down.at(y, lambda row: wide[n, row, x, c] if wide else along_a_row(n, row, x, c))
        if not (bits := down.bits + across.bits):
            return total.astype(image.dtype)
        if is_float:
            return ((total.astype("int32") + (1 << bits - 1)) >> bits).astype("int8")
        return rescale(total, 1, bits, Rounding.AWAY).astype(image.dtype)

    return te.compute((batch, len(rows), len(columns), channels), element, "resized")


def _fraction_bits(shares: NDArray[Any]) -> int:
    """How many it takes to write them all exactly."""
    return max(float(share).as_integer_ratio()[1] for share in np.unique(shares)).bit_length() - 1
