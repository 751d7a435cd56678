"""ONNX's elementwise operators and reductions."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx.files import dtype_of
from tilewright.compiler.frontends.onnx.handlers import (
    HANDLERS,
    OnnxEmitter,
    check_choice,
    handles,
    integers,
    known,
)
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Clip
from tilewright.compiler.ops.reductions import ArgMax, CumulativeSum

_UNARY = {
    "Abs": "abs", "BitwiseNot": "not", "Ceil": "ceil", "Cos": "cos", "Erf": "erf", "Exp": "exp",
    "Floor": "floor", "HardSwish": "hard_swish", "IsNaN": "is_nan", "Log": "log", "Mish": "mish",
    "Neg": "negative", "Not": "not", "Reciprocal": "reciprocal", "Round": "round_even",
    "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Softplus": "softplus",
    "Softsign": "softsign", "Sqrt": "sqrt", "Tanh": "tanh", "com.microsoft.Gelu": "gelu",
}  # fmt: skip

_BINARY = {
    "Add": "add", "And": "and", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
    "Div": "divide", "Equal": "equal", "Greater": "greater", "GreaterOrEqual": "greater_equal",
    "Less": "less", "LessOrEqual": "less_equal", "Max": "maximum", "Min": "minimum",
    "Mul": "multiply", "Or": "or", "PRelu": "prelu", "Sub": "subtract", "Sum": "add", "Xor": "xor",
}  # fmt: skip

ELEMENTWISE = (
    *_UNARY, *_BINARY, "Cast", "Celu", "Clip", "Elu", "Gelu", "HardSigmoid", "IsInf", "LeakyRelu",
    "Mean", "Mod", "Pow", "Relu", "Selu", "Swish", "ThresholdedRelu", "Where",
)  # fmt: skip
"""Each element of the result depends only on the inputs' elements that broadcast to it."""


def _unary(function: str, emit: Emitter, x: Value, /) -> Value:
    return emit.unary(function, x)


def _combine(function: str, emit: Emitter, /, *operands: Value) -> Value:
    return reduce(partial(emit.binary, function), operands)


HANDLERS.update({name: partial(_unary, function) for name, function in _UNARY.items()})
HANDLERS.update({name: partial(_combine, function) for name, function in _BINARY.items()})
HANDLERS.update({"Pow": Emitter.power, "Where": Emitter.where})


@handles("Mean")
def _mean(emit: Emitter, *operands: Value) -> Value:
    return emit.binary("divide", _combine("add", emit, *operands), len(operands))


@handles("Mod")
def _mod(emit: Emitter, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return emit.binary("remainder" if fmod else "modulo", a, b)


@handles("IsInf")
def _is_inf(
    emit: Emitter, x: Value, *, detect_negative: int = 1, detect_positive: int = 1
) -> Value:
    low = emit.binary("equal", x, -math.inf if detect_negative else math.nan)
    return emit.binary(
        "or", low, emit.binary("equal", x, math.inf if detect_positive else math.nan)
    )


@handles("Cast")
def _cast(
    emit: OnnxEmitter, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value:
    # A float that is cast to 16 bits keeps all its own here, which deserves the note.
    return emit.cast(x, emit.dtype(to) if "float" in x.dtype else dtype_of(to))


@handles("CastLike")
def _cast_like(
    emit: Emitter, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return emit.cast(x, like.dtype)


@handles("Relu")
def _relu(emit: Emitter, x: Value) -> Value:
    return emit.apply(Clip(0), x)


@handles("Clip")
def _clip(
    emit: Emitter,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    if any(bound and bound.data is None for bound in (low, high)):
        x = emit.binary("maximum", x, low) if low else x
        return emit.binary("minimum", x, high) if high else x
    op = Clip(known(low).item() if low else min, known(high).item() if high else max)
    return x if op == Clip() else emit.apply(op, x)


@handles("LeakyRelu")
def _leaky_relu(emit: Emitter, x: Value, *, alpha: float = 0.01) -> Value:
    return emit.unary("leaky_relu", x, alpha)


@handles("Elu")
def _elu(emit: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return emit.unary("elu", x, alpha)


@handles("Selu")
def _selu(
    emit: Emitter, x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102
) -> Value:
    return emit.scaled(emit.unary("elu", x, alpha), gamma)


@handles("Celu")
def _celu(emit: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha < 0:  # dividing by it would swap the two sides of `elu`
        curve = emit.binary("subtract", emit.unary("exp", emit.scaled(x, 1 / alpha)), 1)
        return emit.where(emit.binary("less", x, 0), emit.scaled(curve, alpha), x)
    return emit.scaled(emit.unary("elu", emit.scaled(x, 1 / alpha)), alpha)


@handles("HardSigmoid")
def _hard_sigmoid(emit: Emitter, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return emit.unary("hard_sigmoid", x, alpha, beta)


@handles("ThresholdedRelu")
def _thresholded_relu(emit: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return emit.where(emit.binary("greater", x, alpha), x, 0)


@handles("Gelu")
def _gelu(emit: Emitter, x: Value, *, approximate: str = "none") -> Value:
    check_choice("approximate", approximate, ("none", "tanh"))
    return emit.unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


@handles("Swish")
def _swish(emit: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return emit.binary("multiply", x, emit.unary("sigmoid", emit.scaled(x, alpha)))


Fold = Callable[[str, Value], Value]


def _log_sum_exp(emit: Emitter, x: Value, axes: Sequence[int], fold: Fold) -> Value:
    peak = emit.reduce("max", x, axes, keep_dims=True)
    total = emit.unary("log", fold("sum", emit.unary("exp", emit.binary("subtract", x, peak))))
    return emit.binary("add", total, emit.reshape(peak, total.shape))


REDUCTIONS: dict[str, Callable[[Emitter, Value, Sequence[int], Fold], Value]] = {
    "ReduceSum": lambda emit, x, axes, fold: fold("sum", x),
    "ReduceMean": lambda emit, x, axes, fold: fold("mean", x),
    "ReduceProd": lambda emit, x, axes, fold: fold("product", x),
    "ReduceMax": lambda emit, x, axes, fold: fold("max", x),
    "ReduceMin": lambda emit, x, axes, fold: fold("min", x),
    "ReduceL1": lambda emit, x, axes, fold: fold("sum", emit.unary("abs", x)),
    "ReduceSumSquare": lambda emit, x, axes, fold: fold("sum", emit.unary("square", x)),
    "ReduceL2": lambda emit, x, axes, fold: emit.unary(
        "sqrt", fold("sum", emit.unary("square", x))
    ),
    "ReduceLogSum": lambda emit, x, axes, fold: emit.unary("log", fold("sum", x)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(
    kind: str,
    emit: Emitter,
    x: Value,
    given: Value | None = None,
    /,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = integers(given or axes) or range(0 if noop_with_empty_axes else len(x.shape))
    fold = partial(emit.reduce, axes=chosen, keep_dims=bool(keepdims))
    return REDUCTIONS[kind](emit, x, chosen, fold)


def _arg(
    smallest: bool,
    emit: Emitter,
    x: Value,
    /,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Value:
    return emit.apply(ArgMax(axis, bool(keepdims), "int64", smallest, bool(select_last_index)), x)


HANDLERS.update({kind: partial(_reduce, kind) for kind in REDUCTIONS})
HANDLERS.update({"ArgMax": partial(_arg, False), "ArgMin": partial(_arg, True)})


@handles("CumSum")
def _cumsum(
    emit: Emitter, x: Value, along: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    return emit.apply(CumulativeSum(known(along).item(), bool(exclusive), bool(reverse)), x)


@handles("TopK")
def _top_k(
    emit: Emitter,
    x: Value,
    count: Value | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> Sequence[Value]:
    return emit.top_k(x, known(count).item() if count else k, axis, bool(largest))
