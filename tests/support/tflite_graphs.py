"""Seeded TFLite graphs with branches, drawn from all the operators that the accelerator runs.

Each drawing function adds a few operators to an image, and returns an image.
"""

import math

import numpy as np

from support import tflite_layers as layers
from support.tflite_models import SAME, VALID, Model

_LARGEST_TO_GROW = 6000


def pick(model, *choices):
    return choices[model.random.integers(len(choices))]


def any_scale(model, around):
    """Now and then so far off that nearly every result is saturated, or zero."""
    return model.scale(around * pick(model, *[1] * 6, 1 / 300, 300))


def resized(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def conv(model, x):
    kernel = pick(model, (1, 1), (3, 3), (2, 1))
    if pick(model, 0, 0, 1):
        return layers.conv(model, x, x.shape[3], kernel, depthwise=True)
    return layers.conv(model, x, pick(model, 1, 3, 8, 12, 16, 21, 40), kernel)


def twin(model, x):
    """Another image with the same shape, scale and zero point."""
    return layers.pool(model, "MAX_POOL_2D", x, (2, 2), (1, 1))


def broadcast_with(model, x):
    shape = tuple(pick(model, extent, 1) for extent in x.shape)
    quantization = {"scale": x.scale, "zero": x.zero}
    if pick(model, 0, 1):
        return model.input(shape, **quantization)
    return model.constant(model.values(shape), **quantization)


def crop(model, x):
    starts = [int(model.random.integers(extent)) * pick(model, 0, 1) for extent in x.shape]
    steps = [1, *(pick(model, 1, 1, 1, 2, 3) for _ in "yxc")]
    shape = [len(range(*bounds)) for bounds in zip(starts, x.shape, steps, strict=True)]
    inputs = [x, starts, list(x.shape), steps]
    return model.op("STRIDED_SLICE", inputs, model.like(x, shape), "StridedSlice")


def split_and_join(model, x):
    axis = pick(model, 1, 2, 3, 3, 3)
    if x.shape[axis] < 2:
        return twin(model, x)
    first = int(model.random.integers(1, x.shape[axis]))
    sizes = [first, x.shape[axis] - first]
    parts = [model.like(x, resized(x.shape, axis, size)) for size in sizes]
    model.op("SPLIT_V", [x, sizes, axis], parts, "SplitV", numSplits=2)
    parts = [parts[1], twin(model, parts[1]), parts[0]]
    shape = resized(x.shape, axis, sum(part.shape[axis] for part in parts))
    return model.op("CONCATENATION", parts, model.like(x, shape), "Concatenation", axis=axis)


def pad(model, x):
    mode = pick(model, None, None, 0, 1)
    most = [3 if mode is None else min(extent - 1, 3) for extent in x.shape]
    sides = [[0, 0], *(model.random.integers(0, n + 1, 2).tolist() for n in most[1:])]
    result = model.like(x, [n + sum(pair) for n, pair in zip(x.shape, sides, strict=True)])
    if mode is None:
        return model.op("PAD", [x, sides], result)
    return model.op("MIRROR_PAD", [x, sides], result, "MirrorPad", mode=mode)


def reshape(model, x, shape):
    return model.op("RESHAPE", [x, list(shape)], model.like(x, shape))


def transpose(model, x, order=None):
    order = order or [0, *(1 + model.random.permutation(3)).tolist()]
    return model.op("TRANSPOSE", [x, order], model.like(x, [x.shape[axis] for axis in order]))


def shuffle(model, x):
    groups = math.gcd(x.shape[3], pick(model, 2, 3, 4))
    factored = reshape(model, x, (*x.shape[:3], groups, x.shape[3] // groups))
    return reshape(model, transpose(model, factored, [0, 1, 2, 4, 3]), x.shape)


def gather(model, x):
    axis = pick(model, 1, 2, 3)
    picks = model.random.integers(0, x.shape[axis], pick(model, 1, 4, 7)).tolist()
    result = model.like(x, resized(x.shape, axis, len(picks)))
    return model.op("GATHER", [x, picks], result, "Gather", axis=axis)


def depth_and_space(model, x):
    n, height, width, channels = x.shape
    if height % 2 == width % 2 == 0 and pick(model, 0, 1):
        result = model.like(x, (n, height // 2, width // 2, channels * 4))
        return model.op("SPACE_TO_DEPTH", [x], result, "SpaceToDepth", blockSize=2)
    deep = layers.conv(model, x, 4 * pick(model, 1, 3, 16), (1, 1))
    result = model.like(deep, (n, 2 * height, 2 * width, deep.shape[3] // 4))
    return model.op("DEPTH_TO_SPACE", [deep], result, "DepthToSpace", blockSize=2)


def space_to_batch(model, x):
    block, n = [pick(model, 2, 3), pick(model, 1, 2)], x.shape[0]
    extras = [-extent % step for extent, step in zip(x.shape[1:3], block, strict=True)]
    pads = [[step, step + extra] for step, extra in zip(block, extras, strict=True)]
    sides = [(e + sum(p)) // b for e, p, b in zip(x.shape[1:3], pads, block, strict=True)]
    dealt = model.like(x, (n * math.prod(block), *sides, x.shape[3]))
    model.op("SPACE_TO_BATCH_ND", [x, block, pads], dealt)
    y = layers.conv(model, dealt, x.shape[3], (3, 3), padding=VALID, depthwise=pick(model, 0, 1))
    crops = [[0, extra] for extra in extras]
    return model.op("BATCH_TO_SPACE_ND", [y, block, crops], model.like(y, x.shape))


def transposed_conv(model, x):
    if x.dtype != "int8":
        return conv(model, x)
    kernel, stride = pick(model, (2, 2), (3, 3), (4, 3)), pick(model, (2, 2), (2, 1), (3, 2))
    return layers.transposed_conv(model, x, pick(model, 2, 16), kernel, stride, SAME)


def resize(model, x):
    kind = pick(model, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    mode = pick(model, {}, {"alignCorners": True}, {"halfPixelCenters": True})
    size = [max(round(extent * pick(model, 2, 2, 4, 1, 1.6, 0.5)), 1) for extent in x.shape[1:3]]
    if (kind, x.dtype) == ("RESIZE_BILINEAR", "uint8"):  # Any other ratio rounds, in float.
        ends, ratio = "alignCorners" in mode, pick(model, 2, 4)
        size = [(extent - ends) * ratio + ends for extent in x.shape[1:3]]
    result = model.like(x, (x.shape[0], *size, x.shape[3]))
    return model.op(kind, [x, size], result, kind.title().replace("_", ""), **mode)


def prelu(model, x):
    slopes = model.constant(model.values(pick(model, x.shape[3:], x.shape[3:], x.shape[1:], (1,))))
    return model.op(
        "PRELU", [x, slopes], model.result(None, x.shape, scale=any_scale(model, x.scale))
    )


def broadcast(model, x):
    kind = pick(model, "ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE")
    pair = [x, pick(model, broadcast_with, broadcast_with, twin)(model, x)][:: pick(model, 1, -1)]
    if kind in ("ADD", "SUB", "MUL"):
        return layers.arithmetic(model, kind, *pair)
    if kind == "SQUARED_DIFFERENCE" and x.dtype == "int8":
        result = model.result(
            None, x.shape, scale=model.scale(64 * x.scale**2 * pick(model, 1, 300))
        )
        return model.op(kind, pair, result)
    return model.op("MINIMUM" if kind == "MINIMUM" else "MAXIMUM", pair, model.like(x, x.shape))


def reduction(model, x):
    """Its result is broadcast back, as in a normalisation."""
    kind = pick(model, "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    axes = sorted({pick(model, 1, 2, 3, 3) for _ in range(pick(model, 1, 2))})
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    if kind in ("MEAN", "SUM"):
        result = model.result(None, shape, scale=any_scale(model, x.scale))
    else:
        result = model.like(x, shape)
    model.op(kind, [x, axes], result, "Reducer", keepDims=True)
    return layers.arithmetic(model, "SUB", x, result)


def softmax(model, x):
    result = model.result(None, x.shape, scale=1 / 256, zero=0 if x.dtype == "uint8" else -128)
    return model.op("SOFTMAX", [x], result, "Softmax", beta=pick(model, 1.0, 1.0, 20.0, 0.1))


def attention(model, x):
    if x.dtype != "int8":
        return softmax(model, x)

    def product(a, b, swaps):
        shape, depth = (*a.shape[:3], b.shape[2 if swaps else 3]), a.shape[3]
        result = model.result(None, shape, scale=model.scale(a.scale * b.scale * 50 * depth**0.5))
        return model.op("BATCH_MATMUL", [a, b], result, "BatchMatMul", adjY=swaps)

    queries, keys, values = (layers.conv(model, x, 8, (1, 1)) for _ in "qkv")
    return product(softmax(model, product(queries, keys, True)), values, False)


def arg_max(model, x):
    axis, (kind, options) = (
        pick(model, 1, 3, 3),
        pick(model, ("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin")),
    )
    dtype, number = pick(model, ("int32", 2), ("int64", 4))
    return model.op(kind, [x, axis], model.result(dtype), options, outputType=number)


GROWING = (split_and_join, pad, depth_and_space, transposed_conv, resize, resize, attention)
OTHERS = (
    conv,
    crop,
    transpose,
    shuffle,
    gather,
    space_to_batch,
    prelu,
    broadcast,
    reduction,
    softmax,
)


def random_graph(seed, sparse_share=0):
    """The file and its inputs. Every operator lies between two convolutions, or ends the graph."""
    model = Model(seed, "uint8" if seed % 6 == 5 else "int8")
    model.sparse_share = sparse_share
    sides = [pick(model, 1, 2, 4, 5, 7, 8, 13) for _ in "yx"]
    images = [conv(model, model.input((pick(model, 1, 1, 2), *sides, pick(model, 3, 8, 17))))]
    unread = {}
    for _ in range(pick(model, 2, 3, 5, 7)):
        x = pick(model, images[-1], images[-1], pick(model, *images))
        drawn = OTHERS + GROWING * (math.prod(x.shape) < _LARGEST_TO_GROW)
        images.append(pick(model, *drawn)(model, x))
        unread.pop(x, None)
        unread[images[-1]] = None
    outputs = [conv(model, x) for x in unread]
    outputs += [arg_max(model, images[-1])] * pick(model, 0, 0, 1)
    return model.to_bytes(outputs), model.samples


def random_design(seed):
    """Keys that leave out some units, or for an even seed none."""
    random = np.random.default_rng(seed)
    units = ("pool", "elementwise", "lookup", "move", "alu")
    return {f"units.{unit}": False for unit in units if seed % 2 and random.random() < 0.3}
