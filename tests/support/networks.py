"""Seeded random int8 networks and accelerator configurations."""

import math

import numpy as np

import tilewright as tw
from support.memory_systems import random_bus_keys, random_dram_keys
from tilewright.accel.config import least_scratchpads
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops import quantized as ops
from tilewright.compiler.ops.arithmetic import Requantization
from tilewright.compiler.ops.movement import Pad, Reshape
from tilewright.compiler.ops.shapes import Window

ARRAYS = ({}, {}, {"gemm.dataflow": "systolic"}, {"gemm.sparsity": "2:4"})


def cramped_config(random):
    """Any array and memory system, with scratchpads so small that everything needs tiling."""
    widths = [4, 8, 16, 32, 64]
    sides = [*widths, *widths, 12, 20, 24, 44, 100, 128]
    choices = {
        "gemm.block_in": sides,
        "gemm.block_out": sides,
        "vector.lanes": sides,
        "dram.bytes_per_cycle": [2, *widths, 128],
        "dram.latency": [1, 32, 1000],
        "sram.activation_kib": [16, 16, 23, 32, 64, 96, 4096],
        "sram.activation_banks": [4, 8, 16],
        "sram.weight_kib": [16, 16, 37, 64, 4096],
        "sram.accumulator_kib": [1, 8],
        "sram.parameter_kib": [2, 24],
    }
    keys = {key: int(random.choice(values)) for key, values in choices.items()}
    for name, least in least_scratchpads(keys["gemm.block_in"], keys["gemm.block_out"]).items():
        keys[f"sram.{name}"] = max(keys[f"sram.{name}"], least)
    keys |= ARRAYS[random.integers(len(ARRAYS))]
    (memory,) = random.spawn(1)
    return tw.Config().override(random_bus_keys(memory) | random_dram_keys(memory) | keys)


class Network:
    """Each method adds one layer, with random zero points, roundings and clamps."""

    def __init__(self, shape, seed=0):
        self.random, self.builder = np.random.default_rng(seed), GraphBuilder("network")
        self.input = self.builder.input("x", shape, "int8")

    def build(self, *outputs):
        for number, value in enumerate(outputs):
            self.builder.output(f"y{number}", value)
        return self.builder.build()

    def sample(self):
        return self._bytes(self.input.shape)

    def conv(self, x, channels, kernel=(1, 1), window=None, groups=1, wide=False, padded_by=0):
        shape = (channels, *kernel, x.shape[3] // groups)
        output = None if wide else self._output()
        op = ops.QuantizedConv2D(window or same(kernel), groups, self._zero(), self._zero(), output)
        if padded_by:
            sides = (0, 0), (padded_by, padded_by), (padded_by, padded_by), (0, 0)
            x = self.builder.apply(Pad(sides, value=op.input_zero), x)
        return self.builder.apply(op, x, *self._weights(shape, wide))

    def dense(self, x, channels, wide=False):
        op = ops.QuantizedMatMul(self._zero(), self._zero(), None if wide else self._output())
        return self.builder.apply(op, x, *self._weights((channels, x.shape[-1]), wide))

    def gram(self, x):
        """A product of two activations."""
        op = ops.QuantizedMatMul(self._zero(), self._zero(), self._output())
        return self.builder.apply(op, x, x, *self._weights(x.shape[-2:], False)[1:])

    def pool(self, x, kind, kernel, window):
        op = {
            "max": ops.QuantizedMaxPool(kernel, window, -120, 125),
            "average": ops.QuantizedAveragePool(kernel, window),
            "sum": ops.QuantizedSumPool(
                kernel, *to_fixed_point(1 / math.prod(kernel)), window, self._zero(), self._output()
            ),
        }[kind]
        return self.builder.apply(op, x)

    def add(self, a, b):
        scales = [to_fixed_point(self.random.uniform(0.2, 0.5)) for _ in "ab"]
        op = ops.QuantizedAdd(
            self._zero(), scales[0], self._zero(), scales[1], *to_fixed_point(1.3 / 2**20),
            self._output(), subtract=bool(self.random.integers(2)),
        )  # fmt: skip
        return self.builder.apply(op, a, b)

    def multiply(self, a, b):
        scale = to_fixed_point(0.02)
        op = ops.QuantizedMultiply(self._zero(), self._zero(), *scale, self._output())
        return self.builder.apply(op, a, b)

    def lookup(self, x):
        return self.builder.apply(ops.Lookup(), x, self.builder.constant(self._bytes(256)))

    def reshape(self, x, shape):
        return self.builder.apply(Reshape(tuple(shape)), x)

    def _bytes(self, shape):
        return self.random.integers(-128, 128, shape, np.int8)

    def _zero(self):
        return int(self.random.integers(-6, 7))

    def _output(self):
        return Requantization(self._zero(), -125, 126, Rounding(int(self.random.integers(3))))

    def _weights(self, shape, wide):
        gain = 0.8 / 74 / math.sqrt(math.prod(shape[1:]))
        scales = [to_fixed_point(gain * self.random.uniform(0.5, 1.5)) for _ in range(shape[0])]
        records = [self.random.integers(-999, 999, shape[0]), *np.array(scales).T]
        arrays = [self._bytes(shape), *([] if wide else (r.astype(np.int32) for r in records))]
        return [self.builder.constant(array) for array in arrays]


def same(kernel, stride=(1, 1), dilation=(1, 1)):
    reach = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    return Window(stride, dilation, (*(r // 2 for r in reach), *(r - r // 2 for r in reach)))


def random_network(seed):
    """A few random layers with branches, small enough for NumPy to evaluate."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    def channels():
        return pick(1, 2, 3, 5, 8, 16, 17, 24, 40, 70)

    net = Network((pick(1, 1, 2), pick(1, 4, 13, 30, 47), pick(1, 5, 12, 33), channels()), seed)
    values = [net.input]
    for _ in range(random.integers(1, 7)):
        x = values[-1]
        kernel = pick((1, 1), (1, 1), (3, 3), (3, 3), (5, 5), (1, 7), (9, 1), (2, 3))
        window = same(kernel, (pick(1, 1, 2, 3), pick(1, 1, 2)), (pick(1, 1, 1, 2), pick(1, 1, 3)))
        if random.random() < 0.15:
            padding = (p + int(random.integers(3)) for p in window.padding)
            window = Window(window.stride, window.dilation, tuple(padding))
        twins = [value for value in values if value.shape == x.shape]
        match pick("conv", "conv", "depthwise", "depthwise", "grouped", "pool", "add", "other"):
            case "conv":
                y = net.conv(x, channels(), kernel, window)
            case "depthwise":
                y = net.conv(x, x.shape[3], kernel, window, groups=x.shape[3])
            case "grouped":
                groups = math.gcd(x.shape[3], pick(2, 3, 4))
                y = net.conv(x, groups * pick(1, 3, 20), kernel, window, groups)
            case "pool":
                y = net.pool(x, pick("max", "average", "sum"), kernel, window)
            case "add":
                y = net.add(x, pick(*twins))
            case _:
                y = pick(
                    lambda x: net.lookup(x),
                    lambda x: net.multiply(x, net.pool(x, "average", x.shape[1:3], Window())),
                    lambda x: net.dense(x, channels()),
                    lambda x: net.gram(x),
                    lambda x: net.reshape(x, (x.shape[0], x.shape[2], x.shape[1], x.shape[3])),
                )(x)
        values.append(y)
    last = values[-1]
    ending = pick(
        lambda: last,
        lambda: last,
        lambda: net.dense(net.reshape(last, (last.shape[0], math.prod(last.shape[1:]))), 9),
        lambda: net.conv(last, channels(), wide=True),
    )()
    extra = [pick(*values[1:])] if random.random() < 0.3 else []
    return net.build(ending, *extra), net.sample()
