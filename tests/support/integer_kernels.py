"""Random kernels of one integer block, and inputs that reach the ends of each type."""

import numpy as np

from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import call
from tilewright.compiler.ops.arithmetic import rescale

STORED = ("bool", "int8", "uint8", "int16", "int32")
BINARY = ("add", "subtract", "multiply", "minimum", "maximum", "and", "or", "xor")


def random_values(rng, shape, dtype):
    """Of every size of magnitude, and often the least or the greatest."""
    if dtype == "bool":
        return rng.integers(0, 2, shape).astype(bool)
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, endpoint=True)
    values = values >> rng.integers(0, limits.bits, shape) * rng.integers(0, 2, shape)
    ends = rng.choice([limits.min, limits.max, 0], shape)
    return np.where(rng.random(shape) < 0.1, ends, values).astype(dtype)


def inputs_for(kernel, seed):
    rng = np.random.default_rng(seed)
    return [random_values(rng, buffer.shape, buffer.dtype) for buffer in kernel.inputs]


class _Drawing:
    """`numbers` draws the constants and `rng` all else, so that two kernels can differ in those."""

    def __init__(self, rng, numbers):
        self.rng, self.numbers, self.inputs, self.made = rng, numbers, [], []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, dtype):
        return te.const(random_values(self.numbers, (), dtype).item(), dtype)

    def between(self, low, high):
        return int(self.numbers.integers(low, high, endpoint=True))

    def tensor(self, shape, dtype):
        if self.inputs and self.rng.random() < 0.3:
            return te.constant(random_values(self.numbers, shape, dtype))
        self.inputs.append(te.placeholder(shape, dtype, f"input{len(self.inputs)}"))
        return self.inputs[-1]

    def load(self, loops):
        """It may broadcast along any loop, and be transposed, strided, padded or read twice."""
        dtype, kept = self.pick(*STORED), [v for v in loops if self.rng.random() < 0.75]
        if self.rng.random() < 0.1:
            kept = kept[::-1]
        way = self.pick(*["plain"] * 6, "strided", "padded", "twice") if kept else "plain"
        shape, at = [loop.extent for loop in kept], list(kept)
        axis = self.rng.integers(len(kept)) if kept else None
        if way == "strided":
            shape[axis], at[axis] = 2 * shape[axis] + 1, 2 * at[axis] + 1
        if way == "padded":
            at[axis] = at[axis] + self.pick(0, *loops[:-1]) - self.pick(1, 2)
            fill = self.between(0, 1)
            return self.tensor(shape, dtype).padded(*at, fill=fill)
        if way == "twice":
            shape[axis] += 40
            tensor, later = self.tensor(shape, dtype), list(at)
            later[axis] += 40
            return tensor[tuple(at)] ^ tensor[tuple(later)]
        return self.tensor(shape, dtype)[tuple(at)]

    def value(self, loops, depth, dtype):
        if self.made and self.rng.random() < 0.15:
            return self.pick(*self.made).astype(dtype)
        self.made.append(self.operation(loops, depth) if depth else self.load(loops))
        return self.made[-1].astype(dtype)

    def operation(self, loops, depth):
        dtype = self.pick("int32", "int32", "int32", "int64", "int16", "int8", "uint8")

        def part(dtype=dtype):
            return self.value(loops, self.rng.integers(depth // 2, depth), dtype)

        def side():
            small = self.pick("int8", "int16", "int32") if dtype in ("int32", "int64") else dtype
            return part() if self.rng.random() < 0.6 else self.number(small).astype(dtype)

        def count(low, high):
            if self.rng.random() < 0.6:
                return te.const(self.between(low, high), dtype)
            return te.clamp(part(), low, high)

        a, b = self.pick(lambda: (part(), side()), lambda: (side(), part()))()
        match self.rng.integers(16):
            case 0:
                return call(self.pick("less", "less_equal", "equal"), a, b)
            case 1:
                return te.where(part("bool"), a, b)
            case 2 if dtype != "uint8":
                return call(self.pick("abs", "negative", "leading_zeros"), a)
            case 3:
                return a << count(0, self.pick(7, 30, 31))
            case 4:
                return a >> count(0, self.pick(7, 31))
            case 5:
                return te.clamp(a, self.between(0, 9), self.between(5, 127))
            case 6 | 7:
                dtype, rounding = "int64", self.pick(*Rounding)
                multiplier = self.pick(lambda: part("int32"), lambda: self.number("int32"))()
                shift = count(*self.pick((0, 63), (31, 50), (24, 40), (35, 45)))
                scaled = rescale(a.astype("int32"), multiplier, shift, rounding)
                return te.clamp(scaled + self.between(-200, 200), -32768, 32767)
            case 8:
                bits = self.between(1, 40)
                product = a.astype("int32").astype("int64") * b.astype("int32").astype("int64")
                return (product + self.pick(0, 1) * (1 << bits - 1) >> bits).astype("int32")
            case 9 if dtype != "uint8":
                divisor = self.pick(self.between(1, 127), 1 << self.between(0, 6))
                return call(self.pick("divide", "divide_rounded"), a, divisor)
            case 10:
                table = te.constant(random_values(self.numbers, (32,), self.pick(*STORED)))
                return table[a.astype("int32") & 31]
        return call(self.pick(*BINARY), a, b)


def random_integer_kernel(seed, numbers_seed=0, longest=40):
    drawing = _Drawing(np.random.default_rng(seed), np.random.default_rng([seed, numbers_seed]))
    pick, rng = drawing.pick, drawing.rng
    shape = [pick(1, 2, 3, 5) for _ in range(rng.integers(5))]
    terms = [pick(1, 2, 3, 7) for _ in range(pick(0, 0, 0, 1, 1, 2))]
    for extents in (shape, terms):
        if extents:
            extents[pick(-1, -1, 0)] = int(rng.integers(1, longest))

    def element(*at):
        loops = list(at)
        if terms:
            axes = [te.reduce_axis(extent) for extent in terms]
            place = rng.integers(len(at) + 1)
            term = drawing.value([*at[:place], *axes, *at[place:]], pick(0, 1, 2), "int32")
            total = te.reduce(pick("add", "minimum", "maximum"), term, axes)
            drawing.made = [total] * 3
            value = call(pick(*BINARY), total, drawing.value(loops, pick(0, 1, 2), "int32"))
            value = pick(total, value)
        else:
            value = drawing.operation(loops, pick(1, 2, 3, 4))
        return value.astype(pick(*STORED)).astype(pick(*[None] * 7, "int64") or pick(*STORED))

    result = te.compute(shape, element)
    return te.kernel(drawing.inputs, result, f"random{seed}")
