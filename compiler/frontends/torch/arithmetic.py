"""ATen's elementwise operators and reductions."""

import math
from collections.abc import Sequence
from functools import partial

from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.torch.handlers import (
    HANDLERS,
    Operand,
    as_list,
    handles,
    promoted,
)
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Clip
from tilewright.compiler.ops.reductions import ArgMax

Axes = int | Sequence[int] | None

_OF_FLOATS = {
    **{name: name for name in ("cos", "erf", "exp", "log", "mish", "reciprocal")},
    **{name: name for name in ("rsqrt", "sigmoid", "silu", "sin", "sqrt", "tanh")},
    "hardsigmoid": "hard_sigmoid", "hardswish": "hard_swish", "isnan": "is_nan",
}  # fmt: skip
_ROUNDINGS = {"ceil": "ceil", "floor": "floor", "round": "round_even"}
_OF_ANY = {
    "abs": "abs",
    "bitwise_not": "not",
    "neg": "negative",
    "sign": "sign",
    "square": "square",
}
_BINARY = {
    "__and__": "and", "__or__": "or", "bitwise_and": "and", "bitwise_or": "or",
    "bitwise_xor": "xor", "eq": "equal", "fmod": "remainder",
    "ge": "greater_equal", "gt": "greater", "le": "less_equal", "lt": "less",
    "max.other": "maximum", "maximum": "maximum", "min.other": "minimum", "minimum": "minimum",
    "mul": "multiply", "ne": "not_equal", "remainder": "modulo",
}  # fmt: skip


def _unary(function: str, floating: bool, emit: Emitter, x: Value) -> Value:
    return emit.unary(function, *promoted(emit, x, floating=floating))  # type: ignore[arg-type]


def _rounded(function: str, emit: Emitter, x: Value) -> Value:
    """An integer is whole already, and a float might not hold it."""
    return emit.unary(function, x) if "float" in x.dtype else x


def _binary(function: str, emit: Emitter, x: Operand, other: Operand, alpha: float = 1) -> Value:
    a, b = promoted(emit, x, other)
    if a.dtype == "bool":
        function = {"add": "or", "multiply": "and"}.get(function, function)
    return emit.binary(function, a, emit.scaled(b, alpha))


def _logical(function: str, emit: Emitter, x: Value, other: Value) -> Value:
    return emit.binary(function, emit.cast(x, "bool"), emit.cast(other, "bool"))


HANDLERS.update({name: partial(_unary, function, True) for name, function in _OF_FLOATS.items()})
HANDLERS.update({name: partial(_unary, function, False) for name, function in _OF_ANY.items()})
HANDLERS.update({name: partial(_rounded, function) for name, function in _ROUNDINGS.items()})
HANDLERS.update({name: partial(_binary, function) for name, function in _BINARY.items()})
HANDLERS.update({f"logical_{name}": partial(_logical, name) for name in ("and", "or", "xor")})
HANDLERS.update(
    add=partial(_binary, "add"),
    sub=partial(_binary, "subtract"),
    rsub=lambda emit, x, other, alpha=1: _binary("subtract", emit, other, x, alpha),
    logical_not=lambda emit, x: emit.unary("not", emit.cast(x, "bool")),
    relu=lambda emit, x: emit.apply(Clip(0), x),
    relu6=lambda emit, x: emit.apply(Clip(0, 6), x),
    hardtanh=lambda emit, x, min_val=-1, max_val=1: emit.apply(Clip(min_val, max_val), x),
    leaky_relu=lambda emit, x, negative_slope=0.01: emit.unary("leaky_relu", x, negative_slope),
)


def _log(base: int, emit: Emitter, x: Value) -> Value:
    return emit.binary("divide", _unary("log", True, emit, x), math.log(base))


HANDLERS.update(log2=partial(_log, 2), log10=partial(_log, 10))


@handles("log1p")
def _log1p(emit: Emitter, x: Value) -> Value:
    """In float64, where adding 1 loses less of a small argument; so is `expm1`."""
    return emit.unary("log", emit.binary("add", emit.cast(x, "float64"), 1))


@handles("expm1")
def _expm1(emit: Emitter, x: Value) -> Value:
    return emit.binary("subtract", emit.unary("exp", emit.cast(x, "float64")), 1)


@handles("isinf")
def _is_inf(emit: Emitter, x: Value) -> Value:
    return emit.binary("equal", _unary("abs", True, emit, x), math.inf)


@handles("floor_divide")
def _floor_divide(emit: Emitter, x: Operand, other: Operand) -> Value:
    """1 // 0.1 is 9, but in float32 the quotient rounds up to 10. A whole divisor is safe."""
    a, b = promoted(emit, x, other)
    if a.dtype == "float32" and (b.data is None or (b.data % 1).any()):
        a, b = emit.cast(a, "float64"), emit.cast(b, "float64")
    return emit.binary("floor_divide", a, b)


@handles("div")
def _div(emit: Emitter, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    a, b = promoted(emit, x, other, floating=rounding_mode is None)
    if rounding_mode == "floor":
        return _floor_divide(emit, a, b)
    result = emit.binary("divide", a, b)
    if rounding_mode != "trunc":
        return result
    if "float" not in result.dtype:
        return emit.cast(result, "int64")
    # A cast to an integer would saturate, and lose infinities.
    is_negative = emit.binary("less", result, 0)
    return emit.where(is_negative, emit.unary("ceil", result), emit.unary("floor", result))


@handles("pow")
def _pow(emit: Emitter, x: Operand, exponent: Operand) -> Value:
    return emit.power(*promoted(emit, x, exponent))


@handles("where")
def _where(emit: Emitter, condition: Value, self: Operand, other: Operand) -> Value:
    return emit.where(condition, *promoted(emit, self, other))


@handles("masked_fill")
def _masked_fill(emit: Emitter, x: Value, mask: Value, value: Operand) -> Value:
    return emit.where(mask, emit.cast(emit.like(value, x.dtype), x.dtype), x)


@handles("clamp", "clamp_max", "clamp_min", "clip")
def _clamp(
    emit: Emitter, x: Value, min: Operand | None = None, max: Operand | None = None
) -> Value:
    if "float" in x.dtype and not isinstance(min, Value) and not isinstance(max, Value):
        return emit.apply(Clip(min, max), x)
    x = x if min is None else _binary("maximum", emit, x, min)
    return x if max is None else _binary("minimum", emit, x, max)


@handles("gelu")
def _gelu(emit: Emitter, x: Value, approximate: str = "none") -> Value:
    return emit.unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


@handles("elu")
def _elu(
    emit: Emitter, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Value:
    steep = emit.scaled(x, input_scale)
    if input_scale < 0:  # which would swap the two sides of `elu`
        result = emit.scaled(emit.binary("subtract", emit.unary("exp", steep), 1), alpha)
    else:
        result = emit.unary("elu", steep, alpha)
    if input_scale != 1:
        result = emit.where(emit.binary("less", x, 0), result, x)
    return emit.scaled(result, scale)


@handles("softplus")
def _softplus(emit: Emitter, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    steep = emit.scaled(x, beta)
    smooth = emit.scaled(emit.unary("softplus", steep), 1 / beta)
    # From 20 up, float32 cannot tell the function from its argument.
    return (
        smooth
        if threshold >= 20
        else emit.where(emit.binary("greater", steep, threshold), x, smooth)
    )


def _axes(x: Value, dim: Axes) -> Sequence[int]:
    return (as_list(dim) or range(len(x.shape))) if x.shape else ()


def _reduce(
    function: str, emit: Emitter, x: Value, dim: Axes = None, keepdim: bool = False, dtype: str = ""
) -> Value:
    counts = function in ("sum", "product") and "float" not in x.dtype
    x = emit.cast(x, dtype or ("int64" if counts else x.dtype))
    return emit.reduce(function, x, _axes(x, dim), keepdim)


def _truth(
    function: str, emit: Emitter, x: Value, dim: Axes = None, keepdim: bool = False
) -> Value:
    if dim == []:  # which means every axis to the other reductions, and none to these
        return emit.cast(x, "bool")
    return _reduce(function, emit, x, dim, keepdim, "bool")


def _position(
    smallest: bool, emit: Emitter, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    if dim is None:
        found = emit.apply(ArgMax(smallest=smallest), emit.reshape(x, [-1]))
        return emit.reshape(found, [1] * len(x.shape) * keepdim)
    return emit.apply(ArgMax(dim, keepdim, smallest=smallest), x)


def _extreme(
    function: str, emit: Emitter, x: Value, dim: int, keepdim: bool = False
) -> list[Value]:
    position = _position(function == "min", emit, x, dim, keepdim)
    return [emit.reduce(function, x, [dim], keepdim), position]


_REDUCTIONS = {
    "amax": "max", "amin": "min", "max": "max", "mean": "mean", "min": "min", "prod": "product",
    "sum": "sum",
}  # fmt: skip
HANDLERS.update({name: partial(_reduce, function) for name, function in _REDUCTIONS.items()})
HANDLERS.update({f"{function}.dim": partial(_extreme, function) for function in ("max", "min")})
HANDLERS.update(any=partial(_truth, "max"), all=partial(_truth, "min"))
HANDLERS.update(argmax=partial(_position, False), argmin=partial(_position, True))


def _spread(
    result: str,
    emit: Emitter,
    x: Value,
    dim: Axes = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> Value | list[Value]:
    axes = _axes(x, dim)
    centred = emit.binary("subtract", x, emit.reduce("mean", x, axes, keep_dims=True))
    total = emit.reduce("sum", emit.unary("square", centred), axes, keepdim)
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = count - (unbiased if correction is None else correction)
    variance = emit.binary("divide", total, max(freedom, 0))
    if result == "var_mean":
        return [variance, _reduce("mean", emit, x, dim, keepdim)]
    return emit.unary("sqrt", variance) if result == "std" else variance


HANDLERS.update({result: partial(_spread, result) for result in ("std", "var", "var_mean")})


@handles("linalg_vector_norm")
def _vector_norm(
    emit: Emitter,
    x: Value,
    ord: float = 2,
    dim: Axes = None,
    keepdim: bool = False,
    dtype: str = "",
) -> Value:
    sizes = emit.unary("abs", emit.cast(x, dtype or x.dtype))
    if ord == 0:
        return _reduce("sum", emit, emit.cast(sizes, "bool"), dim, keepdim)
    if math.isinf(ord):
        return _reduce("max" if ord > 0 else "min", emit, sizes, dim, keepdim)
    return emit.power(_reduce("sum", emit, emit.power(sizes, ord), dim, keepdim), 1 / ord)


@handles("diff")
def _diff(
    emit: Emitter,
    x: Value,
    n: int = 1,
    dim: int = -1,
    prepend: Value | None = None,
    append: Value | None = None,
) -> Value:
    if n == 0:  # PyTorch then leaves out `prepend` and `append` too
        return x
    x = emit.concatenate(promoted(emit, *(part for part in (prepend, x, append) if part)), dim)
    function = "xor" if x.dtype == "bool" else "subtract"
    for _ in range(n):
        later, earlier = emit.slice(x, {dim: slice(1, None)}), emit.slice(x, {dim: slice(-1)})
        x = emit.binary(function, later, earlier)
    return x
