"""ATen's convolutions, pools, matmuls, normalisations, attention and resizing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import channels_first
from tilewright.compiler.frontends.common.channels_first import Sliding
from tilewright.compiler.frontends.common.einsum import einsum
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.torch.handlers import HANDLERS, as_list, handles
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import resolve_axis
from tilewright.compiler.ops.nn import Conv2D, LayerNorm, Softmax
from tilewright.compiler.ops.resize import Resize

Sides = int | Sequence[int]

_SMALL_IMAGE_SIDES = 128
"""Up to this sum of an output's sides, PyTorch's nearest-neighbour kernel disregards the factor of
an axis whose size is kept or doubled."""


def _sliding(
    x: Value, kernel: Sides, stride: Sides, padding: Sides | str, dilation: Sides
) -> Sliding:
    sides = partial(as_list, length=len(x.shape) - 2)
    pads = sides(0 if isinstance(padding, str) else padding)
    sliding = Sliding(sides(kernel), sides(stride or kernel), sides(dilation), pads, pads)
    if padding != "same":
        return sliding
    before, after = [(n - 1) // 2 for n in sliding.reach], [n // 2 for n in sliding.reach]
    return replace(sliding, before=before, after=after)


@handles("conv1d", "conv2d", "convolution")
def _convolution(
    emit: Emitter,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    transposed: bool = False,
    output_padding: Sides = 0,
    groups: int = 1,
) -> Value:
    image = emit.unsqueeze(x, [0] * (len(weight.shape) - len(x.shape)))
    sliding = _sliding(image, weight.shape[2:], stride, padding, dilation)
    if transposed:
        extra = as_list(output_padding, len(sliding.after))
        sliding = replace(sliding, after=[a - b for a, b in zip(sliding.after, extra, strict=True)])
        result = channels_first.convolve_transposed(emit, sliding, groups, image, weight, bias)
    else:
        result = channels_first.convolve(emit, Conv2D(sliding.window, groups), image, weight, bias)
    return emit.reshape(result, result.shape[-len(x.shape) :])


def _batched(emit: Emitter, x: Value, axes: int) -> Value:
    return emit.unsqueeze(x, [0] * (axes + 2 - len(x.shape)))


def _max_pool(
    axes: int,
    emit: Emitter,
    x: Value,
    kernel_size: Sides,
    stride: Sides = (),
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
) -> Value:
    image = _batched(emit, x, axes)
    sliding = _sliding(image, kernel_size, stride, padding, dilation)
    result = channels_first.max_pool(emit, sliding, image, ceil_mode)
    return emit.reshape(result, result.shape[-len(x.shape) :])


def _average_pool(
    axes: int,
    emit: Emitter,
    x: Value,
    kernel_size: Sides,
    stride: Sides = (),
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override:
        raise TilewrightError("divisor_override is not supported")
    image = _batched(emit, x, axes)
    sliding = _sliding(image, kernel_size, stride, padding, 1)
    result = channels_first.average_pool(emit, sliding, image, ceil_mode, count_include_pad)
    return emit.reshape(result, result.shape[-len(x.shape) :])


def _adaptive_pool(function: str, emit: Emitter, x: Value, output_size: Sequence[int]) -> Value:
    axes = range(-len(output_size), 0)
    if all(x.shape[axis] % output_size[axis] == 0 for axis in axes):
        kernel = [x.shape[axis] // output_size[axis] for axis in axes]
        pool = _max_pool if function == "max" else _average_pool
        return x if max(kernel) == 1 else pool(len(axes), emit, x, kernel)
    for axis in axes:
        extent, size = x.shape[axis], output_size[axis]
        bins = (slice(i * extent // size, -(-(i + 1) * extent // size)) for i in range(size))
        parts = [emit.reduce(function, emit.slice(x, {axis: each}), [axis], True) for each in bins]
        x = emit.concatenate(parts, axis)
    return x


for _axes in 1, 2:
    HANDLERS[f"conv_transpose{_axes}d"] = partial(_convolution, transposed=True)
    HANDLERS[f"max_pool{_axes}d"] = partial(_max_pool, _axes)
    HANDLERS[f"avg_pool{_axes}d"] = partial(_average_pool, _axes)
    HANDLERS[f"adaptive_avg_pool{_axes}d"] = partial(_adaptive_pool, "mean")
    HANDLERS[f"adaptive_max_pool{_axes}d"] = partial(_adaptive_pool, "max")
HANDLERS.update(
    _adaptive_avg_pool2d=partial(_adaptive_pool, "mean"),
    max_pool2d_with_indices=partial(_max_pool, 2),
    linear=lambda emit, x, weight, bias=None: emit.linear(x, weight, bias),
    matmul=lambda emit, x, other: emit.matmul(x, other),
    mm=lambda emit, x, mat2: emit.matmul(x, mat2),
    bmm=lambda emit, x, mat2: emit.matmul(x, mat2),
    einsum=lambda emit, equation, tensors, path=None: einsum(emit, equation, tensors),
    prelu=lambda emit, x, weight: emit.binary(
        "prelu", x, channels_first.per_channel(emit, weight, x)
    ),
)


@handles("addmm")
def _addmm(
    emit: Emitter, x: Value, mat1: Value, mat2: Value, beta: float = 1, alpha: float = 1
) -> Value:
    product = emit.scaled(emit.matmul(mat1, mat2), alpha)
    return emit.binary("add", product, emit.scaled(x, beta)) if beta else product


@handles("baddbmm")
def _baddbmm(
    emit: Emitter, x: Value, batch1: Value, batch2: Value, beta: float = 1, alpha: float = 1
) -> Value:
    return _addmm(emit, x, batch1, batch2, beta, alpha)


@handles("_softmax", "softmax")
def _softmax(
    emit: Emitter,
    x: Value,
    dim: int,
    dtype: str = "",
    half_to_float: bool = False,
    log: bool = False,
) -> Value:
    return emit.apply(Softmax(dim, log=log), emit.cast(x, dtype or x.dtype))


handles("_log_softmax", "log_softmax")(partial(_softmax, log=True))


@handles("_native_batch_norm_legit.no_stats", "_native_batch_norm_legit_no_training", "batch_norm")
def _batch_norm(
    emit: Emitter,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
    momentum: float = 0,
    cudnn_enabled: bool = False,
) -> Value:
    if running_mean is None or running_var is None:
        # Standardised weights and decomposed instance norms are spelt as a batch of one.
        if x.shape[0] > 1:
            raise TilewrightError("it has no running statistics, so it mixes the batch's samples")
        return channels_first.group_norm(emit, x, x.shape[1], weight, bias, eps)
    if training:
        raise TilewrightError("it is in training mode; call eval() on the module before export")
    return channels_first.batch_norm(emit, x, weight, bias, running_mean, running_var, eps)


@handles("_weight_norm")
def _weight_norm(emit: Emitter, v: Value, g: Value, dim: int = 0) -> Value:
    kept = None if dim == -1 else resolve_axis(dim, len(v.shape))  # -1 means the whole tensor
    others = [axis for axis in range(len(v.shape)) if axis != kept]
    squares = emit.reduce("sum", emit.unary("square", v), others, keep_dims=True)
    return emit.binary("multiply", v, emit.binary("divide", g, emit.unary("sqrt", squares)))


@handles("instance_norm")
def _instance_norm(
    emit: Emitter,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    if not use_input_stats:
        return _batch_norm(emit, x, weight, bias, eps, running_mean, running_var)
    return _group_norm(emit, x, x.shape[1], weight, bias, eps)


@handles("group_norm", "native_group_norm")
def _group_norm(
    emit: Emitter,
    x: Value,
    num_groups: int = 0,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    group: int = 0,
    cudnn_enabled: bool = False,
    N: int = 0,
    C: int = 0,
    HxW: int = 0,
) -> Value:
    return channels_first.group_norm(emit, x, num_groups or group, weight, bias, eps)


@handles("layer_norm", "native_layer_norm")
def _layer_norm(
    emit: Emitter,
    x: Value,
    normalized_shape: Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    op = LayerNorm(tuple(range(-len(normalized_shape), 0)), eps)
    return emit.apply(op, x, weight or emit.like(1, x.dtype), *([bias] if bias else []))


@handles("scaled_dot_product_attention")
def _attention(
    emit: Emitter,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise TilewrightError("it is in training mode; call eval() on the module before export")

    def for_each_head(shared: Value) -> Value:
        repeats = query.shape[-3] // shared.shape[-3]
        repeated = emit.expand(emit.unsqueeze(shared, [-3]), (repeats, 1, 1))
        return emit.reshape(repeated, (*shared.shape[:-3], -1, *shared.shape[-2:]))

    if enable_gqa:
        key, value = for_each_head(key), for_each_head(value)
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = emit.scaled(emit.linear(query, key), scale)
    if is_causal:
        attn_mask = emit.triangle(emit.full(scores.shape[-2:], emit.constant(True)), 0, upper=False)
    if attn_mask is None:
        return emit.matmul(emit.apply(Softmax(), scores), value)
    mask = emit.where(attn_mask, 0, -math.inf) if attn_mask.dtype == "bool" else attn_mask
    shares = emit.apply(Softmax(), emit.binary("add", scores, emit.cast(mask, scores.dtype)))
    # A query with every key masked gives zeros, where the softmax gives NaN.
    blind = emit.binary("equal", emit.reduce("max", mask, [-1], keep_dims=True), -math.inf)
    if blind.data is None or blind.data.any():
        shares = emit.where(blind, 0, shares)
    return emit.matmul(shares, value)


def _upsample(
    style: Resize,
    emit: Emitter,
    x: Value,
    output_size: Sequence[int] | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    scales: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Value:
    if align_corners:
        if style.antialias:
            raise TilewrightError("antialias with align_corners is not supported")
        style = replace(style, coordinates="align_corners")
    extents = x.shape[2:]
    each_factor = [scales] if len(extents) == 1 else [scales_h, scales_w]
    factors: Sequence[float | None] = scale_factors or each_factor
    sizes = output_size or [int(n * (f or 1)) for n, f in zip(extents, factors, strict=True)]
    is_small_image = len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE_SIDES
    for axis, (extent, size, factor) in enumerate(zip(extents, sizes, factors, strict=True), 2):
        op = replace(style, axis=axis, size=size, scale=None if align_corners else factor)
        if is_small_image and op.coordinates == "asymmetric" and size in (extent, 2 * extent):
            by_sizes = replace(op, scale=None)
            op = op if op.picks_like(by_sizes, extent) else by_sizes
        # A factor such as 1.1 may keep a size. PyTorch then copies if it is linear or antialiased.
        is_skipped = size == extent and (op.method == "linear" or op.antialias)
        if not is_skipped and not op.is_copy(extent):
            x = emit.apply(op, x)
    return x


_style = partial(Resize, 0, 0, coordinates="half_pixel")
_antialiased = partial(_style, cubic_coefficient=-0.5, exclude_outside=True, antialias=True)
_STYLES = {
    "upsample_nearest1d": _style(coordinates="asymmetric"),
    "upsample_nearest2d": _style(coordinates="asymmetric"),
    "_upsample_nearest_exact1d": _style(coordinates="tf_half_pixel_for_nn"),
    "_upsample_nearest_exact2d": _style(coordinates="tf_half_pixel_for_nn"),
    "upsample_linear1d": _style("linear"),
    "upsample_bilinear2d": _style("linear"),
    "upsample_bicubic2d": _style("cubic"),
    "_upsample_bilinear2d_aa": _antialiased("linear"),
    "_upsample_bicubic2d_aa": _antialiased("cubic"),
}
HANDLERS.update({name: partial(_upsample, style) for name, style in _STYLES.items()})
