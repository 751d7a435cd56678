"""Operators that give each element from the elements at the same place."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.shapes import broadcast_element, broadcast_shape, expect


def _not(x: Expr) -> Expr:
    return call("xor", x, {"bool": 1, "uint8": 255}.get(x.dtype, -1))


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + te.exp(-x))


def _softplus(x: Expr) -> Expr:
    return te.maximum(x, 0) + call("log", 1 + te.exp(-call("abs", x)))


def _gelu_tanh(x: Expr) -> Expr:
    return 0.5 * x * (1 + call("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _remainder(a: Expr, b: Expr) -> Expr:
    if "float" not in a.dtype:
        return a - a / b * b
    x, y = a.astype("float64"), b.astype("float64")
    whole = te.where(x / y < 0, call("ceil", x / y), call("floor", x / y))
    return te.where(call("abs", a) < call("abs", b), a, (x - whole * y).astype(a.dtype))


def _differs_in_sign(rest: Expr, divisor: Expr) -> Expr:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def _modulo(a: Expr, b: Expr) -> Expr:
    rest = _remainder(a, b)
    return te.where(_differs_in_sign(rest, b), rest + b, rest)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    if "float" in a.dtype:
        return call("floor", a / b)
    return a / b - _differs_in_sign(_remainder(a, b), b).astype(a.dtype)


def _power(a: Expr, b: Expr) -> Expr:
    if "float" in a.dtype:
        return call("power", a, b)
    return call("power", a.astype("float64"), b.astype("float64")).astype(a.dtype)


_UNARY_PRIMITIVES = (
    *("abs", "negative", "exp", "log", "sqrt", "tanh", "erf", "sin", "cos"),
    *("floor", "ceil", "round_even", "round_away"),
)

UNARY: dict[str, Callable[..., Expr]] = {
    **{name: partial(call, name) for name in _UNARY_PRIMITIVES},
    "not": _not,
    "sign": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "is_nan": lambda x: _not(call("equal", x, x)),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / call("sqrt", x),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + call("abs", x)),
    "mish": lambda x: x * call("tanh", _softplus(x)),
    "gelu": lambda x: 0.5 * x * (1 + call("erf", x * math.sqrt(0.5))),
    "gelu_tanh": _gelu_tanh,
    "hard_swish": lambda x: x * te.clamp(x + 3, 0, 6) / 6,
    "hard_sigmoid": lambda x, slope=1 / 6, offset=0.5: te.clamp(x * slope + offset, 0, 1),
    "leaky_relu": lambda x, slope=0.01: te.where(x < 0, x * slope, x),
    "elu": lambda x, alpha=1.0: te.where(x < 0, alpha * (te.exp(x) - 1), x),
}

_BINARY_PRIMITIVES = (
    *("add", "subtract", "multiply", "divide", "minimum", "maximum"),
    *("and", "or", "xor", "less", "less_equal", "equal"),
)

BINARY: dict[str, Callable[..., Expr]] = {
    **{name: partial(call, name) for name in _BINARY_PRIMITIVES},
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "not_equal": lambda a, b: _not(call("equal", a, b)),
    "power": _power,
    "remainder": _remainder,  # with the sign of the dividend
    "modulo": _modulo,  # with the sign of the divisor
    "floor_divide": _floor_divide,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "prelu": lambda x, slope: te.where(x < 0, x * slope, x),
}


def _function(name: str, table: dict[str, Callable[..., Expr]]) -> Callable[..., Expr]:
    if name not in table:
        raise TilewrightError(f"unknown function '{name}'.{did_you_mean(name, table)}")
    return table[name]


def _map(element: Callable[..., Expr], *tensors: Tensor, name: str) -> Tensor:
    def at(*indices: Var) -> Expr:
        return element(*(broadcast_element(tensor, indices) for tensor in tensors))

    return te.compute(broadcast_shape(*(tensor.shape for tensor in tensors)), at, name)


@operator("unary", OpKind.ELEMENTWISE)
class Unary(Operator):
    """One of `UNARY`. `parameters` are its further arguments, such as a leaky ReLU's slope."""

    function: str
    parameters: tuple[float, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, values: Tensor) -> Tensor:
        function = _function(self.function, UNARY)
        return _map(lambda x: function(x, *self.parameters), values, name=self.function)


@operator("binary", OpKind.BROADCAST)
class Binary(Operator):
    """One of `BINARY`, on two tensors of one dtype."""

    function: str

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        return _map(_function(self.function, BINARY), a, b, name=self.function)


@operator("clip", OpKind.ELEMENTWISE)
class Clip(Operator):
    """Values held between two bounds, either of which may be absent. ReLU is `Clip(0)`."""

    low: int | float | None = None  # an int is stored as one, since a float cannot hold every int64
    high: int | float | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return ("relu" if (self.low, self.high) == (0, None) else "clip",)

    def compute(self, values: Tensor) -> Tensor:
        def element(x: Expr) -> Expr:
            x = x if self.low is None else te.maximum(x, self.low)
            return x if self.high is None else te.minimum(x, self.high)

        return _map(element, values, name="clip")


@operator("cast", OpKind.ELEMENTWISE)
class Cast(Operator):
    """Integers wrap; floats go to integers towards zero and saturate; non-zero is true."""

    dtype: str

    def compute(self, values: Tensor) -> Tensor:
        return _map(lambda x: x.astype(self.dtype), values, name="cast")


@operator("where", OpKind.BROADCAST)
class Where(Operator):
    def compute(self, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
        return _map(te.where, condition, then, otherwise, name="where")


@operator("quantize", OpKind.ELEMENTWISE)
class Quantize(Operator):
    """`round(x / scale) + zero_point`, saturated. ONNX rounds ties to EVEN and TFLite AWAY."""

    scale: float
    zero_point: int = 0
    dtype: str = "int8"
    rounding: Rounding = Rounding.EVEN

    def compute(self, values: Tensor) -> Tensor:
        expect(values, "float32")
        nearest = "round_even" if self.rounding == Rounding.EVEN else "round_away"
        limits = np.iinfo(self.dtype)

        def element(x: Expr) -> Expr:
            steps = call(nearest, x / self.scale) + self.zero_point
            return te.clamp(steps, limits.min, limits.max).astype(self.dtype)

        return _map(element, values, name="quantize")


@operator("dequantize", OpKind.ELEMENTWISE)
class Dequantize(Operator):
    """`(stored - zero_point) * scale` in float32. The product is rounded once, so ONNX's float32
    and TFLite's float64 arithmetic agree."""

    scale: float
    zero_point: int = 0

    def compute(self, values: Tensor) -> Tensor:
        def element(stored: Expr) -> Expr:
            return (stored.astype("int32") - self.zero_point).astype("float32") * self.scale

        return _map(element, values, name="dequantize")


@operator("dequantize_channels", OpKind.BROADCAST)
class DequantizeChannels(Operator):
    """`Dequantize` with scales and zero points that broadcast against the values."""

    @property
    def labels(self) -> tuple[str, ...]:
        return ("dequantize",)

    def compute(self, values: Tensor, scales: Tensor, zero_points: Tensor) -> Tensor:
        def element(stored: Expr, scale: Expr, zero: Expr) -> Expr:
            return (stored.astype("int32") - zero.astype("int32")).astype("float32") * scale

        return _map(element, values, scales, zero_points, name="dequantize")
