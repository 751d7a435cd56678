"""The matrix products of an integer decoder: bytes in, sums from the array, and their scaling."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.fixed_point import MAX_SHIFT
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Value, dtype_name
from tilewright.compiler.language.decoder import CACHE
from tilewright.compiler.language.numbers import Numbers
from tilewright.compiler.language.rounding import group_size
from tilewright.compiler.ops import wide
from tilewright.compiler.ops.movement import Concatenate, Reshape

_MOST_GROUP_SUMS = 1 << 14
"""In one slice of an int4 layer's channels. As int32 they take a quarter of the default
scratchpad, so they stay on chip."""
_MOST_CHANNELS = 1 << 13
"""The same for a layer with one sum for each channel."""
_CHANNEL_MULTIPLE = 32


class Wide(NamedTuple):
    """int32, with so many fraction bits."""

    value: Value
    bits: int


class Rows(NamedTuple):
    """A step of a row's first pass stands for its factor times `unit`."""

    bytes: Value
    factors: Value
    unit: float


class Products:
    def __init__(self, builder: GraphBuilder, numbers: Numbers) -> None:
        self._builder, self._numbers = builder, numbers
        self._rows: dict[Value, Rows] = {}

    def stored(self, name: str, role: str) -> Value:
        return _as_it_lies(f"{name}/{role}", self._numbers[f"{name}:{role}"])

    def rows(self, name: str, x: Wide, gains: Value, passes: int) -> Rows:
        apply = self._builder.apply
        peaks = apply(wide.RowPeak(), x.value, gains, name=f"{name}/peak")
        stored = apply(wide.RowBytes(passes), x.value, gains, peaks, name=f"{name}/bytes")
        return Rows(stored, peaks, 2.0**-x.bits / wide.PEAK_STEPS)

    def dense(self, name: str, x: Wide, first: str, is_spiky: bool, bits: int) -> Wide:
        """`first` is the first layer that reads `x`. Beside int8 weights, spiky rows take two
        passes."""
        weights, groups = self._numbers[f"{name}:weights"], self._numbers.get(f"{name}:groups")
        if x.value not in self._rows:
            passes = 2 if is_spiky and groups is None else 1
            self._rows[x.value] = self.rows(first, x, self.stored(first, "gains"), passes)
        rows, (channels, depth) = self._rows[x.value], weights.shape
        scales, op = self._scaling(self._numbers[f"{name}:scales"], rows, bits)
        biases = [
            self._numbers[key] * 2.0**bits for key in [f"{name}:bias"] if key in self._numbers
        ]
        vectors: list[NDArray[Any]] = [scales, *(np.rint(bias).astype(np.int32) for bias in biases)]
        is_one_token = x.value.shape[0] == 1
        if groups is not None and not is_one_token:
            # Many tokens keep the array busy and the bus idle, so group scales are multiplied out.
            weights, groups = weights * np.repeat(groups, group_size(depth), axis=1), None
        most = _MOST_CHANNELS if groups is None else _MOST_GROUP_SUMS // groups.shape[1]
        parts: list[Value] = []
        for chosen in _slices(channels, most if is_one_token else channels):
            is_whole = not parts and chosen.stop >= channels
            part = name if is_whole else f"{name}[{chosen.start}:{chosen.stop}]"
            constants = [self._builder.constant(vector[chosen]) for vector in vectors]
            if groups is None:
                sums = self._sums(part, rows.bytes, _as_it_lies(name, weights[chosen]))
            else:
                sums = self._group_sums(part, rows.bytes, weights[chosen])
                constants.append(_as_it_lies(f"{name}/groups", groups[chosen].T))
            scaling = wide.ScaleSums(op.shift, grouped=groups is not None)
            parts.append(self._apply(scaling, sums, rows.factors, *constants, name=f"{part}/scale"))
        return Wide(
            self._apply(Concatenate(-1), *parts, name=f"{name}/join") if parts[1:] else parts[0],
            bits,
        )

    def with_cache(
        self, name: str, rows: Rows, cache: Value, scales: NDArray[Any], bits: int
    ) -> Wide:
        *heads, channels, depth = cache.shape
        matrices = self._apply(Reshape((*heads, 1, channels, depth)), cache, name=f"{name}/view")
        stored, op = self._scaling(scales, rows, bits)
        inputs = (
            self._sums(name, rows.bytes, matrices),
            rows.factors,
            self._builder.constant(stored),
        )
        return Wide(self._apply(op, *inputs, name=f"{name.replace(CACHE, '/')}/scale"), bits)

    def _apply(self, op: Any, *inputs: Value, name: str) -> Value:
        return self._builder.apply(op, *inputs, name=name)

    def _sums(self, name: str, rows: Value, matrices: Value) -> Value:
        return self._apply(wide.MultiplyBytes(), rows, matrices, name=name)

    def _group_sums(self, name: str, rows: Value, weights: NDArray[np.int8]) -> Value:
        """As [groups, 1, 1, channels]."""
        size = group_size(weights.shape[1])
        in_groups = self._apply(Reshape((-1, 1, 1, size)), rows, name=f"{name}/view")
        matrices = weights.reshape(len(weights), -1, 1, size).transpose(1, 2, 0, 3)
        return self._sums(name, in_groups, _as_it_lies(name, matrices))

    def _scaling(
        self, scales: NDArray[Any], rows: Rows, bits: int
    ) -> tuple[NDArray[np.int16], wide.ScaleSums]:
        """The largest scale fills its int16."""
        reals = scales.astype(np.float64) * rows.unit * 2.0 ** (bits - wide.SUM_BITS)
        shift = min(max(-math.frexp(reals.max())[1], 0), MAX_SHIFT)
        stored = np.rint(reals * 2.0 ** (shift + wide.GAIN_BITS))
        return np.minimum(stored, np.iinfo(np.int16).max).astype(np.int16), wide.ScaleSums(shift)


def _as_it_lies(name: str, array: NDArray[Any]) -> Value:
    """A constant that is never copied, though it may be a view with any strides."""
    array = array.view()
    array.flags.writeable = False
    return Value(name, array.shape, dtype_name(array.dtype), array)


def _slices(count: int, most: int) -> list[slice]:
    """As even as whole tiles allow."""
    parts = math.ceil(count / max(most, _CHANNEL_MULTIPLE))
    size = math.ceil(count / parts / _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE
    return [slice(start, start + size) for start in range(0, count, size)]
