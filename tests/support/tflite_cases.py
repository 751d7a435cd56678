"""A small model for each TFLite operator, type and option."""

import itertools

import numpy as np
import pytest

from support import tflite_layers as layers
from support import tflite_recurrent as recurrent
from support.tflite_models import RELU, RELU6, RELU_N1_TO_1, SAME, VALID

ALL, SIGNED, FLOAT = ("int8", "uint8", "float32"), ("int8", "float32"), ("float32",)
NUMBERS, IMAGE = ("float32", "int32"), (2, 7, 6, 4)
CASES = []


def case(name, dtypes, build, *, seeds=2, steps=0):
    """`build(model)` gives the outputs. Integers must be within `steps` of LiteRT's."""
    CASES.extend(pytest.param(build, dtype, seeds, steps, id=f"{name}-{dtype}") for dtype in dtypes)


def every_value(model, shape=(256,), **quantization):
    if model.dtype == "float32":
        return model.input(shape)
    values = np.arange(256).astype(model.dtype)
    return model.input(values.reshape(shape), **quantization)


def positive(model):
    if model.dtype == "float32":
        return model.input(np.abs(model.values(256)) + 0.1)
    return model.input(np.arange(-127, 128, dtype=np.int8), zero=-128)


def moved(kind, *constants, options=None, shape=IMAGE, outputs=None, **fields):
    """An operator whose output has the quantisation of its first input."""

    def build(model):
        x = model.input(shape)
        results = [model.like(x) for _ in range(outputs)] if outputs else model.like(x)
        return model.op(kind, [x, *constants], results, options, **fields)

    return build


def unary(kind, source=every_value, options=None, output=None, **fields):
    def build(model):
        scale, zero = output or (None, None)
        offset = 128 if model.dtype == "uint8" else 0
        given = (
            {"scale": scale, "zero": zero + offset} if output and model.dtype != "float32" else {}
        )
        return model.op(kind, [source(model)], model.result(**given), options, **fields)

    return build


def binary(kind, dtype=None, options=None):
    def build(model):
        a, b = model.input((5, 1, 40)), model.values((30, 40))
        b = model.input(b + (b == 0) if model.dtype == "int32" else b)
        return model.op(kind, [a, b], model.result(dtype), options)

    return build


# Convolutions, products and pools

WINDOWS = {
    "3x3": {},
    "strided": {"kernel": (4, 3), "stride": (2, 3), "activation": RELU6},
    "dilated": {"kernel": (2, 3), "dilation": (3, 2), "padding": VALID, "activation": RELU_N1_TO_1},
}
for name, w in WINDOWS.items():
    case(f"conv-{name}", ALL, lambda m, w=w: layers.conv(m, m.input(IMAGE), 5, **w))
    for n in (4, 12):
        case(
            f"depthwise-{name}-{n}",
            ALL,
            lambda m, w=w, n=n: layers.conv(m, m.input(IMAGE), n, depthwise=True, **w),
        )
case("grouped", SIGNED, lambda m: layers.conv(m, m.input(IMAGE), 6, groups=2))
for shapes in itertools.product([(2, 2), (3, 5), (1, 4)], [(2, 2), (3, 1), (1, 1)], [SAME, VALID]):
    case(
        f"transposed-{shapes}",
        ALL,
        lambda m, s=shapes: layers.transposed_conv(m, m.input((2, 3, 4, 3)), 2, *s),
        seeds=1,
    )
case("dense", ALL, lambda m: layers.dense(m, m.input(IMAGE), 9, RELU))
case("dense-rows", ALL, lambda m: layers.dense(m, m.input(IMAGE), 9, depth=4, keep=True))
case("dense-channels", ["int8"], lambda m: layers.dense(m, m.input(IMAGE), 9, per_channel=True))
for x, y in itertools.product((False, True), repeat=2):
    case(
        f"batch-matmul-{x}-{y}",
        SIGNED,
        lambda m, x=x, y=y: m.op(
            "BATCH_MATMUL",
            [
                m.input((2, 1, 5, 19) if x else (2, 1, 19, 5)),
                m.input((3, 17, 5) if y else (3, 5, 17)),
            ],
            m.result(**({"scale": m.scale(0.4)} if m.dtype == "int8" else {})),
            "BatchMatMul",
            adjX=x,
            adjY=y,
        ),
    )
for kind, dtypes in {"AVERAGE_POOL_2D": ALL, "MAX_POOL_2D": ALL, "L2_POOL_2D": FLOAT}.items():
    for w in ((3, 4), (2, 1), SAME, RELU6), ((2, 2), (2, 2), VALID):
        case(f"{kind}-{w}", dtypes, lambda m, k=kind, w=w: layers.pool(m, k, m.input(IMAGE), *w))

# Functions of one value

for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
    case(kind, ALL, unary(kind), seeds=6)
for kind in ("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE"):
    case(kind, FLOAT, unary(kind))
for kind in ("ABS", "ELU", "EXP"):
    case(kind, SIGNED, unary(kind), seeds=6)
for kind in ("LOG", "RSQRT", "SQRT"):
    case(kind, SIGNED, unary(kind, positive), seeds=6)
for tanh in (False, True):
    case(f"GELU-{tanh}", SIGNED, unary("GELU", options="Gelu", approximate=tanh), seeds=6)
for scale in (0.004, 0.04, 1.0, 4.0):
    case(
        f"HARD_SWISH-{scale}",
        ALL[:2],
        lambda m, s=scale: m.op(
            "HARD_SWISH", [every_value(m, scale=m.scale(s))], m.result(scale=m.scale(s / 2))
        ),
        seeds=4,
    )
case("HARD_SWISH", FLOAT, unary("HARD_SWISH"))
case("LOGISTIC", ALL, unary("LOGISTIC", output=(1 / 256, -128)), seeds=6)
case("TANH", ALL, unary("TANH", output=(1 / 128, 0)), seeds=6)
for alpha in (0.2, -1.5):
    case(f"LEAKY_RELU-{alpha}", ALL, unary("LEAKY_RELU", options="LeakyRelu", alpha=alpha), seeds=6)
case("LOGICAL_NOT", ["bool"], lambda m: m.op("LOGICAL_NOT", [m.input((9,))]))
for to in ("int8", "uint8"):
    case(
        f"QUANTIZE-{to}",
        ALL,
        lambda m, t=to: m.op("QUANTIZE", [every_value(m)], m.result(t)),
        seeds=6,
    )
case(
    "QUANTIZE-ties",
    FLOAT,
    lambda m: m.op(
        "QUANTIZE", [m.input(np.arange(-40, 40, dtype="f") / 4)], m.result("int8", scale=0.5)
    ),
)
case("DEQUANTIZE", ALL[:2], lambda m: m.op("DEQUANTIZE", [every_value(m)], m.result("float32")))
for to in ("uint8", "int32", "int64", "float32", "bool"):
    case(
        f"CAST-{to}",
        ("uint8", "int32", "float32", "bool"),
        lambda m, t=to: m.op("CAST", [m.input(np.abs(m.values(50)))], m.result(t)),
    )


def stored_weights(model):
    values = model.values((6, 4))
    channels = {"scale": np.linspace(0.1, 1, 4), "zero": 0, "axis": 1}
    weights = model.constant(values, **(channels if model.dtype == "int8" else {}))
    real = model.op("DEQUANTIZE", [weights], model.result("float32", (6, 4)))
    return layers.arithmetic(model, "ADD", model.input((6, 4), "float32"), real)


case("stored-weights", ("float16", "int8"), stored_weights)

# Functions of several values

for kind in ("ADD", "SUB", "MUL"):

    def all_pairs(m, kind=kind):
        return layers.arithmetic(m, kind, every_value(m, (256, 1)), every_value(m, (1, 256)))

    def scalars(m, kind=kind):
        x, number = every_value(m), m.constant(m.values((1, 1)))
        return [layers.arithmetic(m, kind, *pair, RELU) for pair in ((x, number), (number, x))]

    def channels(m, kind=kind):
        return layers.arithmetic(m, kind, m.input((4,)), m.input(IMAGE), RELU6)

    case(f"{kind}-pairs", ALL, all_pairs, seeds=8)
    case(f"{kind}-scalar", ALL, scalars)
    case(f"{kind}-channels", (*ALL, "int32"), channels)
for kind in ("FLOOR_DIV", "FLOOR_MOD"):
    case(kind, NUMBERS, binary(kind))
case("DIV", NUMBERS, binary("DIV", options="Div"))
case("SQUARED_DIFFERENCE", SIGNED, binary("SQUARED_DIFFERENCE"), seeds=4)
case("PRELU", ALL, lambda m: m.op("PRELU", [m.input(IMAGE), m.input((6, 4))]), seeds=4)
case("POW", FLOAT, lambda m: m.op("POW", [positive(m), m.input((256,))]))
for kind in ("LOGICAL_AND", "LOGICAL_OR"):
    case(kind, ["bool"], binary(kind))
for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(kind, (*ALL, "int32"), binary(kind, "bool"))


def alike(model, *shapes):
    first = model.input(shapes[0])
    return [first, *(model.input(s, scale=first.scale, zero=first.zero) for s in shapes[1:])]


def joined(kind, shapes, options=None, condition=None, **fields):
    def build(model):
        chooser = [model.input(condition, "bool")] if condition else []
        parts = alike(model, *shapes)
        return model.op(kind, chooser + parts, model.like(parts[0]), options, **fields)

    return build


for kind in ("MAXIMUM", "MINIMUM"):
    case(kind, ALL, joined(kind, [IMAGE, (4,)]))
case("ADD_N", NUMBERS, joined("ADD_N", [IMAGE] * 3))
case("SELECT", ALL, joined("SELECT", [IMAGE] * 2, condition=(2,)))
case("SELECT_V2", ALL, joined("SELECT_V2", [IMAGE, (4,)], condition=(6, 1)))

# Reductions

for axes, keep in (
    ([1, 2], True),
    ([1, 2], False),
    ([-1], True),
    ([0, 2], False),
    ([3, 1, 1], False),
):
    for kind in ("MEAN", "SUM"):
        case(
            f"{kind}-{axes}-{keep}",
            ALL,
            lambda m, k=kind, a=axes, keep=keep: m.op(
                k, [m.input((2, 7, 6, 40)), a], None, "Reducer", keepDims=keep
            ),
            seeds=3,
        )
case("MEAN-same-scale", ALL, moved("MEAN", [1, 2], options="Reducer", shape=(9, 2, 3, 40)))
for kind, dtypes in {
    "REDUCE_MAX": ALL,
    "REDUCE_MIN": ALL,
    "REDUCE_PROD": FLOAT,
    "REDUCE_ANY": ["bool"],
    "REDUCE_ALL": ["bool"],
}.items():
    case(kind, dtypes, moved(kind, [0, -1], options="Reducer", shape=(2, 30, 2)))
for kind, options in ("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin"):
    case(
        kind,
        ALL,
        lambda m, k=kind, o=options: m.op(
            k, [m.input((9, 300, 2)), 1], m.result("int64"), o, outputType=4
        ),
    )
case("CUMSUM", NUMBERS, moved("CUMSUM", 1, options="Cumsum", exclusive=True, reverse=True))
for classes, scale in (1, 0.1), (2, 0.003), (10, 0.1), (12, 1.5), (40, 30.0), (1001, 0.06):
    case(
        f"SOFTMAX-{classes}",
        ALL,
        unary(
            "SOFTMAX",
            lambda m, c=classes, s=scale: m.input(
                (4000 // c, c), **({} if m.dtype == "float32" else {"scale": m.scale(s)})
            ),
            "Softmax",
            (1 / 256, -128),
            beta=0.75,
        ),
        seeds=4,
    )
case(
    "LOG_SOFTMAX",
    ALL,
    unary("LOG_SOFTMAX", lambda m: m.input(IMAGE), output=(1 / 16, 127)),
    steps=1,
)
case(
    "L2_NORMALIZATION",
    ALL,
    unary("L2_NORMALIZATION", lambda m: m.input(IMAGE), "L2Norm", (1 / 128, 0)),
    steps=1,
)

# Movement

for kind, options in (
    ("RESIZE_BILINEAR", "ResizeBilinear"),
    ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
):
    for size in [14, 12], [3, 1], [25, 11]:
        for mode in {}, {"alignCorners": True}, {"halfPixelCenters": True}:
            case(
                f"{kind}-{size}-{list(mode)}",
                ALL,
                moved(kind, size, options=options, **mode),
                seeds=1,
            )

PADS = [[0, 1], [2, 0], [1, 3], [0, 2]]
for name, build in {
    "RESHAPE": moved("RESHAPE", [3, -1, 2]),
    "RESHAPE-options": moved("RESHAPE", options="Reshape", newShape=[-1, 8]),
    "EXPAND_DIMS": moved("EXPAND_DIMS", -2),
    "SQUEEZE": moved("SQUEEZE", options="Squeeze", shape=(1, 3, 1, 2), squeezeDims=[-2]),
    "SQUEEZE-all": moved("SQUEEZE", options="Squeeze", shape=(1, 3, 1, 2)),
    "TRANSPOSE": moved("TRANSPOSE", [2, 0, 3, 1]),
    "CONCATENATION": joined("CONCATENATION", [(2, 3), (2, 1), (2, 5)], "Concatenation", axis=-1),
    "PACK": joined("PACK", [(2, 3)] * 3, "Pack", valuesCount=3, axis=-2),
    "UNPACK": moved("UNPACK", options="Unpack", outputs=6, num=6, axis=2),
    "SPLIT_V": moved("SPLIT_V", [2, -1, 1], 1, options="SplitV", outputs=3, numSplits=3),
    "PAD": moved("PAD", PADS),
    "MIRROR_PAD-reflect": moved("MIRROR_PAD", PADS, options="MirrorPad", mode=0),
    "MIRROR_PAD-symmetric": moved("MIRROR_PAD", PADS, options="MirrorPad", mode=1),
    "TILE": moved("TILE", [1, 2, 1, 3]),
    "BROADCAST_TO": moved("BROADCAST_TO", [2, 3, 5], shape=(3, 1)),
    "DEPTH_TO_SPACE": moved(
        "DEPTH_TO_SPACE", options="DepthToSpace", shape=(2, 3, 2, 12), blockSize=2
    ),
    "SPACE_TO_DEPTH": moved(
        "SPACE_TO_DEPTH", options="SpaceToDepth", shape=(2, 6, 3, 2), blockSize=3
    ),
    "SPACE_TO_BATCH_ND": moved("SPACE_TO_BATCH_ND", [2, 3], [[1, 0], [2, 1]]),
    "SPACE_TO_BATCH_ND-1d": moved("SPACE_TO_BATCH_ND", [2], [[1, 0]], shape=(2, 5, 3)),
    "BATCH_TO_SPACE_ND": moved("BATCH_TO_SPACE_ND", [2, 3], [[1, 0], [2, 1]], shape=(12, 2, 3, 2)),
    "SLICE": moved("SLICE", [1, 2, 0, 1], [1, -1, 6, 2]),
    "REVERSE_V2": moved("REVERSE_V2", [2]),
    "GATHER": moved("GATHER", [[5, 0], [1, 1]], options="Gather", axis=2),
    "GATHER-batched": moved("GATHER", [[5, 0], [1, 1]], options="Gather", axis=2, batchDims=1),
    "GATHER_ND": moved("GATHER_ND", [[1, 6], [0, 2], [1, 0]]),
}.items():
    case(name, ALL, build, seeds=1)
for masks in (
    {},
    {"beginMask": 2, "endMask": 5},
    {"shrinkAxisMask": 5},
    {"ellipsisMask": 2},
    {"newAxisMask": 2},
    {"newAxisMask": 4, "ellipsisMask": 1},
):
    build = moved(
        "STRIDED_SLICE", [1, -2, 1], [2, 0, 99], [1, -2, 1], options="StridedSlice", **masks
    )
    case(f"STRIDED_SLICE-{list(masks)}", SIGNED, build, seeds=1)


def split(model):
    x = model.input(IMAGE)
    return model.op("SPLIT", [-2, x], [model.like(x) for _ in range(3)], "Split", numSplits=3)


def pad_with_value(model):
    x = model.input(IMAGE)
    value = model.constant(model.values(1), scale=x.scale, zero=x.zero)
    return model.op("PADV2", [x, PADS, value], model.like(x))


def embedding(model):
    table, rows = model.constant(model.values((9, 5)), zero=0), model.input(np.int32([8, 0, 3]))
    return model.op("EMBEDDING_LOOKUP", [rows, table], model.result("float32"))


def shape_arithmetic(model):
    def integers(kind, *inputs, options=None, **fields):
        return model.op(kind, inputs, model.result("int32"), options, **fields)

    x = model.input(IMAGE)
    shape = integers("SHAPE", x, options="Shape", outType=2)
    rows = integers("STRIDED_SLICE", shape, [1], [2], [1], options="StridedSlice", shrinkAxisMask=1)
    flat = model.op("RESHAPE", [x, integers("PACK", rows, -1, options="Pack", valuesCount=2)])
    filled = model.op("FILL", [integers("BROADCAST_ARGS", shape, [3, 1, 1, 1, 1]), np.float32(2.5)])
    return [
        flat,
        filled,
        integers("RANGE", rows, integers("RANK", x), -2),
        model.op("ZEROS_LIKE", [x]),
    ]


def top_k(model):
    x = model.input((3, 200))
    return model.op("TOPK_V2", [x, 20], [model.like(x), model.result("int32")])


def detections(model, per_class=False, least=0.0):
    def real(values, scale):
        if model.dtype == "float32":
            return {"sample": values.astype(np.float32)}
        return {
            "sample": np.uint8(np.clip(values / scale + 128, 0, 255)),
            "scale": scale,
            "zero": 128,
        }

    offsets = model.input(**real(model.random.normal(0, 1, (1, 60, 4)), 0.05))
    scores = model.input(**real(model.random.uniform(0, 1, (1, 60, 4)), 1 / 128))
    anchors = real(model.random.uniform(0.3, 0.6, (60, 4)), 1 / 128)
    inputs = [offsets, scores, model.constant(anchors.pop("sample"), **anchors)]
    fields = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3}
    fields |= {"max_detections": 7, "max_classes_per_detection": 1, "use_regular_nms": per_class}
    fields |= {"nms_score_threshold": least, "nms_iou_threshold": 0.5}
    outputs = [model.result("float32") for _ in range(4)]
    return model.op("TFLite_Detection_PostProcess", inputs, outputs, **fields)


def logistic_of_parts(model):
    whole = joined("CONCATENATION", [(3, 9), (1, 9)], "Concatenation")(model)
    return model.op("LOGISTIC", [whole], model.result(scale=1 / 256, zero=-128))


case("detections", ALL[1:], detections)
case("detections-per-class", ALL[1:], lambda m: detections(m, per_class=True))
case("detections-few", ALL[1:], lambda m: detections(m, per_class=True, least=0.98))
case("logistic-of-parts", ["int8"], logistic_of_parts)
case("TOPK_V2", ALL, top_k)
case("SPLIT", ALL, split)
case("PADV2", ALL, pad_with_value)
case("EMBEDDING_LOOKUP", SIGNED, embedding)
case("shape-arithmetic", FLOAT, shape_arithmetic)
case(
    "CONCATENATION-rescaled",
    ["uint8"],
    lambda m: m.op("CONCATENATION", [every_value(m), every_value(m)], None, "Concatenation"),
    seeds=8,
)
case(
    "ONE_HOT",
    FLOAT,
    lambda m: m.op(
        "ONE_HOT",
        [m.input(np.int32([[0, 3], [-1, 9]])), 4, np.float32(5), np.float32(-1)],
        None,
        "OneHot",
        axis=1,
    ),
)


# State, loops and sparse weights. These compare a first run; test_state.py has later ones.


def sequence(layer, shape=(2, 3, 5), **fields):
    return lambda m: layer(m, m.input(shape), 6, **fields)


def written_and_read(model):
    x, variable = model.input((2, 3)), recurrent.handle(model, "scratch")
    recurrent.assign(model, variable, x)
    return recurrent.read(model, variable, x)


def chosen(model):
    def negated(x):
        return model.op("NEG", [x], model.like(x, x.shape))

    condition = recurrent.counter_op(model, "LESS", int(model.random.integers(2)), 1)
    return recurrent.branch(model, condition, model.input((2, 3)), negated, lambda x: x)


def updated(shape, start):
    def build(model):
        x = model.input((4, 5, 6))
        update = model.input(shape, scale=x.scale, zero=x.zero)
        return model.op("DYNAMIC_UPDATE_SLICE", [x, update, start], model.like(x))

    return build


def densified(shape, dtype=None, **layout):
    def build(model):
        weights = recurrent.sparse(model, model.values(shape, dtype), **layout)
        dense = model.op("DENSIFY", [weights], model.like(weights, shape))
        if dense.dtype == "float16":
            dense = model.op("DEQUANTIZE", [dense], model.result(shape=shape))
        return layers.arithmetic(model, "ADD", model.input(shape), dense)

    return build


def sparse_dense(block, dtype=None):
    def build(model):
        x, values = model.input((3, 32)), np.maximum(model.values((40, 32), dtype), -127)
        scale = {"scale": model.scale(0.002), "zero": 0} if values.dtype == np.int8 else {}
        weights = recurrent.sparse(model, values, block, **scale)
        bias = model.values(40, "float32" if x.dtype == "float32" else "int32")
        bias = model.constant(bias, scale=x.scale and x.scale * weights.scale)
        return model.op("FULLY_CONNECTED", [x, weights, bias], None, "FullyConnected")

    return build


for layer, kind in (recurrent.lstm, "LSTM"), (recurrent.rnn, "RNN"):
    dtypes, both_ways = SIGNED if kind == "LSTM" else FLOAT, f"BIDIRECTIONAL_SEQUENCE_{kind}"
    case(kind, dtypes, sequence(layer, (2, 5)), seeds=1)
    case(f"UNIDIRECTIONAL_SEQUENCE_{kind}", dtypes, sequence(layer), seeds=1)
    case(both_ways, FLOAT, sequence(layer, (2, 2, 5), kind=both_ways), seeds=1)
case("SVDF", SIGNED, sequence(recurrent.svdf, (2, 5)))
case("variable-written-first", ALL, written_and_read)
case("variable", ALL, lambda m: recurrent.with_history(m, m.input((1, 2, 3)), "past", 3))
case("WHILE", SIGNED, recurrent.keras_rnn, seeds=1)
case("WHILE-by-update", SIGNED, lambda m: recurrent.keras_rnn(m, 3, 2, by_update=True), seeds=1)
case("IF", FLOAT, chosen, seeds=4)
case("DYNAMIC_UPDATE_SLICE", SIGNED, updated((2, 5, 3), [1, 0, 2]))
case("DYNAMIC_UPDATE_SLICE-moved-to-fit", FLOAT, updated((2, 2, 2), [-3, 4, 9]))
case("DENSIFY", SIGNED, densified((6, 8)))
case("DENSIFY-float16", FLOAT, densified((8, 1, 1, 12), "float16", index="Uint16"))
case("DENSIFY-blocks", SIGNED, densified((8, 1, 1, 12), block={0: 4, 3: 2}, index="Uint8"))
case("DENSIFY-by-columns", FLOAT, densified((6, 8), order=(1, 0), compressed=(-2, -1)))
case("sparse-dense", FLOAT, sparse_dense({}))
case("sparse-dense-1x4", FLOAT, sparse_dense({1: 4}))
case("sparse-dense-1x16", ["int8"], sparse_dense({1: 16}), seeds=8)
case("sparse-dense-hybrid", FLOAT, sparse_dense({1: 16}, "int8"))
