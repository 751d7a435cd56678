"""int8 layers with seeded weights, for studies where only the shapes matter.

Each tensor's mean and spread are tracked by formula. A layer's bias cancels the mean of its input
and its multiplier restores the spread, as batch norm would, so that deep networks neither die
nor saturate.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel import sparse_weights
from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.accel.isa import ADD_HEADROOM_BITS
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.ops.arithmetic import Requantization, nearest_multipliers
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.quantized import (
    QuantizedAdd,
    QuantizedAveragePool,
    QuantizedConv2D,
    QuantizedMatMul,
    QuantizedMaxPool,
)
from tilewright.compiler.ops.shapes import Window

_UNIFORM_SPREAD = 256 / math.sqrt(12)
_OUTPUT_SPREAD = 32.0
_PORT_SCALE = 1 / 128
_MAX_CHANNELS = 1 << 20
# The mean and spread of a unit normal variable after a ReLU, and of the largest of nine.
_RECTIFIED = 0.399, 0.584
_LARGEST_OF_NINE = 1.485, 0.598


class Activation(NamedTuple):
    """`mean` and `spread` are in steps from the zero point."""

    value: Value
    zero: int
    mean: float
    spread: float


class SeededNetwork:
    def __init__(self, name: str) -> None:
        self._builder = GraphBuilder(name)
        self.note("The weights are seeded: the layer shapes are real, the results are not.")
        self._random = np.random.default_rng(0)
        self._weight_bytes = 0
        self.pruned: set[str] = set()
        """The layers that were to be `sparse`, and have enough input channels for it."""

    def input(self, name: str, shape: tuple[int, ...]) -> Activation:
        value = self._builder.input(name, shape, "int8", _PORT_SCALE)
        return Activation(value, 0, 0.0, _UNIFORM_SPREAD)

    def output(self, name: str, x: Activation) -> None:
        self._builder.output(name, x.value, _PORT_SCALE, x.zero)

    def note(self, text: str) -> None:
        self._builder.note(text)

    def build(self) -> Graph:
        return self._builder.build()

    def conv(
        self,
        name: str,
        x: Activation,
        channels: int,
        kernel: tuple[int, int],
        window: Window,
        *,
        groups: int = 1,
        relu: bool = False,
        sparse: bool = False,
    ) -> Activation:
        shape = (channels, *kernel, x.value.shape[3] // groups)
        parameters = self._parameters(name, x, shape, sparse)
        op = QuantizedConv2D(window, groups, x.zero, output=_requantization(relu))
        return _activation(self._builder.apply(op, x.value, *parameters, name=name), relu)

    def dense(self, name: str, x: Activation, channels: int, *, sparse: bool = False) -> Activation:
        parameters = self._parameters(name, x, (channels, x.value.shape[-1]), sparse)
        value = self._builder.apply(QuantizedMatMul(x.zero), x.value, *parameters, name=name)
        return _activation(value, relu=False)

    def add(self, name: str, a: Activation, b: Activation, *, relu: bool = False) -> Activation:
        # Zero points at the means keep the sum centred.
        a_zero, b_zero = (x.zero + round(x.mean) for x in (a, b))
        half = to_fixed_point(0.5)
        gain = 2 * _OUTPUT_SPREAD / math.hypot(a.spread, b.spread)
        scale = to_fixed_point(gain / 2**ADD_HEADROOM_BITS)
        op = QuantizedAdd(a_zero, half, b_zero, half, *scale, _requantization(relu))
        return _activation(self._builder.apply(op, a.value, b.value, name=name), relu)

    def max_pool_3x3(self, name: str, x: Activation, window: Window) -> Activation:
        value = self._builder.apply(QuantizedMaxPool((3, 3), window), x.value, name=name)
        mean, spread = (_OUTPUT_SPREAD * factor for factor in _LARGEST_OF_NINE)
        return Activation(value, x.zero, mean, spread)

    def global_average(self, name: str, x: Activation) -> Activation:
        batch, height, width, channels = x.value.shape
        pooled = self._builder.apply(QuantizedAveragePool((height, width)), x.value, name=name)
        flat = self._builder.apply(Reshape((batch, channels)), pooled, name=f"{name}/flatten")
        # Neighbouring pixels are correlated, so averaging removes only part of the spread.
        return Activation(flat, x.zero, x.mean, x.spread / (height * width) ** 0.25)

    def _parameters(
        self, name: str, x: Activation, shape: tuple[int, ...], sparse: bool
    ) -> list[Value]:
        limits.check_tensor(f"{name}/weights", shape, "int8")
        self._weight_bytes += math.prod(shape)
        if self._weight_bytes > limits.MAX_GENERATED_BYTES or shape[0] > _MAX_CHANNELS:
            raise TilewrightError(
                f"'{name}' passes the limits of {_MAX_CHANNELS:,} channels in a layer and "
                f"{limits.MAX_GENERATED_BYTES >> 30} GiB of seeded weights in all"
            )
        weights = self._random_int8(shape)
        weights += weights == -128  # Weights are symmetric.
        if sparse and shape[-1] >= sparse_weights.GROUP:
            weights = sparse_weights.pruned(weights, axis=-1)
            self.pruned.add(name)
        weights.setflags(write=False)  # The linker then needs no copy of them.
        rows = weights.reshape(shape[0], -1)
        bias = np.rint(-x.mean * rows.sum(axis=1, dtype=np.int32))
        norms = np.sqrt(np.einsum("ck,ck->c", rows, rows, dtype=np.float32))
        gains = _OUTPUT_SPREAD / (x.spread * np.maximum(norms, 1))
        multipliers, shifts = nearest_multipliers(gains)
        records = {"bias": bias, "multiplier": multipliers, "shift": shifts}
        return [
            self._builder.constant(weights, f"{name}/weights"),
            *(
                self._builder.constant(a.astype(np.int32), f"{name}/{n}")
                for n, a in records.items()
            ),
        ]

    def _random_int8(self, shape: tuple[int, ...]) -> NDArray[np.int8]:
        """What `integers(-128, 128, shape, np.int8)` gives, four at a time, which is faster."""
        count = math.prod(shape)
        words = self._random.integers(0, 1 << 32, -(-count // 4), np.uint32)
        unsigned = words.astype("<u4", copy=False).view(np.uint8)[:count]
        unsigned -= 128
        return unsigned.view(np.int8).reshape(shape)


def _requantization(relu: bool) -> Requantization:
    return Requantization(output_zero=-128 if relu else 0)


def _activation(value: Value, relu: bool) -> Activation:
    mean, spread = _RECTIFIED if relu else (0, 1)
    zero = _requantization(relu).output_zero
    return Activation(value, zero, mean * _OUTPUT_SPREAD, spread * _OUTPUT_SPREAD)
