"""Seeded ONNX graphs with branches, drawn in float and quantised by onnxruntime's own tool.

Each drawing function adds a few operators to an NCHW image, and returns an image.
"""

import contextlib
import logging
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from support.onnx_models import make_model, node

_OPSET = 21
_LARGEST_TO_GROW = 3000
_SAMPLES = 2
_ERRORS_ONLY = 3
_FORMS = (
    (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
    (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8),
    (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
    (QuantFormat.QDQ, QuantType.QInt16, QuantType.QInt8),
    *[(QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8)] * 2,
)
"""With the types of activations and weights. Some processors saturate QOperators of other types."""
_UNARY = (
    *("Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Gelu", "Elu"),
    *("Abs", "Neg", "Softplus", "Softsign", "Erf", "Mish", "Selu", "Sin"),
)


class Tensor(NamedTuple):
    name: str
    shape: tuple


class Drawing:
    def __init__(self, seed, longest):
        self.random, self.nodes, self.constants = np.random.default_rng(seed), [], {}
        sides = self.random.integers(2, longest + 1, 2).tolist()
        self.input = Tensor("x", (self.pick(1, 1, 1, 2), self.pick(1, 3, 4, 8, 19), *sides))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def floats(self, *shape, spread=1.0):
        return np.asarray(self.random.standard_normal(shape) * spread, np.float32)

    def weights(self, *shape, terms):
        return self.floats(*shape, spread=terms**-0.5)

    def op(self, kind, *operands, results=1, **attributes):
        """An operand is a tensor, an array, a list of integers or None. Gives the last result."""
        names = [f"{kind.lower()}{len(self.nodes)}-{n}" for n in range(results)]
        inputs = " ".join(map(self._name, operands))
        self.nodes.append(node(kind, inputs, " ".join(names), **attributes))
        model = onnx.shape_inference.infer_shapes(self.model(names[-1:]), strict_mode=True)
        sizes = model.graph.output[0].type.tensor_type.shape.dim
        return Tensor(names[-1], tuple(size.dim_value for size in sizes))

    def model(self, outputs):
        return make_model(self.nodes, dict([self.input]), self.constants, outputs, _OPSET)

    def _name(self, operand):
        if operand is None or isinstance(operand, Tensor):
            return operand.name if operand else "_"
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.int64(operand) if isinstance(operand, list) else operand
        return name


def window(drawing, x, largest):
    kernel = [min(drawing.pick(1, 2, 3, 3, largest), side) for side in x.shape[2:]]
    pads = [drawing.pick(0, (taps - 1) // 2, taps // 2) for taps in kernel * 2]
    strides = [drawing.pick(1, 1, 1, 2, 3) for _ in "yx"]
    return {"kernel_shape": kernel, "pads": pads, "strides": strides}


def conv(drawing, x):
    channels, sliding = x.shape[1], window(drawing, x, 5)
    group = drawing.pick(1, 1, 1, channels, math.gcd(channels, 4))
    filters = group * drawing.pick(1, 1, 2) if group > 1 else drawing.pick(1, 5, 8, 16, 21, 36)
    taps = (channels // group, *sliding["kernel_shape"])
    can_dilate = [2 * k - 1 <= side for k, side in zip(taps[1:], x.shape[2:], strict=True)]
    dilations = [drawing.pick(1, 1, 1 + can) for can in can_dilate]
    weights = drawing.weights(filters, *taps, terms=math.prod(taps))
    bias = [drawing.floats(filters)] * drawing.pick(0, 1, 1)
    return drawing.op("Conv", x, weights, *bias, group=group, dilations=dilations, **sliding)


def dense(drawing, x):
    width = drawing.pick(4, 10, 33)
    product = drawing.op("MatMul", x, drawing.weights(x.shape[3], width, terms=x.shape[3]))
    return drawing.op("Add", product, drawing.floats(width))


def head(drawing, x):
    width, terms = drawing.pick(3, 10, 40), math.prod(x.shape[1:])
    weights, bias = drawing.weights(width, terms, terms=terms), drawing.floats(width)
    scores = drawing.op("Gemm", drawing.op("Flatten", x), weights, bias, transB=1)
    return drawing.op("Unsqueeze", scores, [2, 3])


def attend(drawing, x):
    scores = drawing.op("MatMul", x, drawing.op("Transpose", x, perm=[0, 1, 3, 2]))
    scores = drawing.op("Mul", scores, np.float32(x.shape[3] ** -0.5))
    return drawing.op("MatMul", drawing.op("Softmax", scores), x)


def pool(drawing, x):
    if drawing.pick(0, 1):
        return drawing.op("MaxPool", x, **window(drawing, x, 4))
    padding_counts = drawing.pick(0, 1)
    return drawing.op("AveragePool", x, count_include_pad=padding_counts, **window(drawing, x, 4))


def unary(drawing, x):
    return drawing.op(drawing.pick(*_UNARY), x)


def clip(drawing, x):
    return drawing.op("Clip", x, np.float32(drawing.pick(0, -1)), np.float32(drawing.pick(1, 6)))


def reduced(drawing, x):
    kind = drawing.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", None, None)
    if kind is None:
        return drawing.op(drawing.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    return drawing.op(kind, x, drawing.pick([1], [2], [3], [2, 3], [1, 3]))


def combine(drawing, x):
    """With a branch, with its own summary or with a constant; the last two broadcast."""
    if drawing.pick(0, 0, 1):
        other = drawing.floats(*(drawing.pick(extent, 1) for extent in x.shape[1:]))
    else:
        other = drawing.pick(unary, twin, twin, reduced)(drawing, x)
    kind = drawing.pick("Add", "Add", "Mul", "Mul", "Sub", "Max", "Min")
    return drawing.op(kind, *drawing.pick((x, other), (other, x)))


def twin(drawing, x):
    channels = x.shape[1]
    return drawing.op("Conv", x, drawing.weights(channels, channels, 1, 1, terms=channels))


def prelu(drawing, x):
    return drawing.op("PRelu", x, drawing.floats(x.shape[1], 1, 1, spread=0.3))


def select(drawing, x):
    return drawing.op("Where", drawing.floats(*x.shape) > 0, x, twin(drawing, x))


def normalize(drawing, x):
    if drawing.pick(0, 1) or x.shape[3] == 1:
        return drawing.op("Softmax", x, axis=drawing.pick(1, 2, -1))
    return drawing.op("LayerNormalization", x, *drawing.floats(2, x.shape[3]))


def crop(drawing, x):
    starts = [int(drawing.random.integers(n)) * drawing.pick(0, 1) for n in x.shape[1:]]
    steps = [drawing.pick(1, 1, 2, 3) for _ in starts]
    return drawing.op("Slice", x, starts, list(x.shape[1:]), [1, 2, 3], steps)


def split(drawing, x):
    axis = drawing.pick(1, 1, 2, 3)
    if x.shape[axis] == 1:
        return twin(drawing, x)
    first = int(drawing.random.integers(1, x.shape[axis]))
    return drawing.op("Split", x, [first, x.shape[axis] - first], axis=axis, results=2)


def gather(drawing, x):
    axis = drawing.pick(1, 2, 3)
    indices = drawing.random.integers(0, x.shape[axis], drawing.pick(2, 5)).tolist()
    return drawing.op("Gather", x, indices, axis=axis)


def transpose(drawing, x):
    return drawing.op("Transpose", x, perm=[0, *drawing.random.permutation([1, 2, 3]).tolist()])


def shuffle(drawing, x):
    batch, channels, *sides = x.shape
    groups = drawing.op("Reshape", x, [batch, math.gcd(channels, 4), -1, *sides])
    return drawing.op("Reshape", drawing.op("Transpose", groups, perm=[0, 2, 1, 3, 4]), [*x.shape])


def concatenate(drawing, x):
    parts = [x, twin(drawing, x), *[unary(drawing, x) for _ in range(drawing.pick(0, 1))]]
    return drawing.op("Concat", *parts, axis=drawing.pick(1, 1, 2, 3))


def pad(drawing, x):
    sides = [drawing.pick(0, min(extent - 1, 2)) for extent in x.shape[2:] * 2]
    mode = drawing.pick("constant", "constant", "reflect", "edge")
    return drawing.op("Pad", x, [0, 0, *sides[:2], 0, 0, *sides[2:]], mode=mode)


def resize(drawing, x):
    scales = np.float32([1, 1, drawing.pick(1, 2, 4), 2])
    corners = drawing.pick("half_pixel", "asymmetric", "align_corners")
    linear = {"mode": "linear", "coordinate_transformation_mode": corners}
    return drawing.op("Resize", x, None, scales, **drawing.pick({}, linear))


def depth_to_space(drawing, x):
    wide = drawing.op("Conv", x, drawing.weights(12, x.shape[1], 1, 1, terms=x.shape[1]))
    return drawing.op("DepthToSpace", wide, blocksize=2, mode=drawing.pick("DCR", "CRD"))


def transposed_conv(drawing, x):
    filters, taps = drawing.pick(2, 8), drawing.pick(2, 3, 4)
    weights = drawing.weights(x.shape[1], filters, taps, taps, terms=x.shape[1])
    sliding = {"strides": [2, drawing.pick(1, 2)], "pads": [(taps - 1) // 2] * 4}
    return drawing.op("ConvTranspose", x, weights, drawing.floats(filters), **sliding)


_KEEPING = (
    *(conv, conv, conv, conv, combine, combine, combine, unary, unary, pool, pool, clip, prelu),
    *(dense, head, reduced, select, normalize, crop, split, gather, transpose, shuffle),
)
_GROWING = (concatenate, concatenate, pad, resize, depth_to_space, transposed_conv, attend)


def random_graph(seed, longest):
    drawing = Drawing(seed, longest)
    x, outputs = drawing.input, []
    for _ in range(drawing.pick(1, 2, 4, 6)):
        can_grow = math.prod(x.shape) <= _LARGEST_TO_GROW
        x = drawing.pick(*_KEEPING, *_GROWING * can_grow)(drawing, x)
        outputs = [*outputs[: drawing.pick(0, 0, 1)], x.name]
    try:
        return quantized(drawing, outputs)
    except RuntimeError:  # The quantiser loses track of a tensor in a few graphs, and says so.
        return random_graph(seed + 1, longest)


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._feeds = ({"x": sample} for sample in samples)

    def get_next(self):
        return next(self._feeds, None)


@contextlib.contextmanager
def _quietly():
    """The quantiser gives advice at every call."""
    onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def quantized(drawing, outputs):
    """A file, and its one input, which is none of the samples that it was calibrated on."""
    middle = np.float32(drawing.pick(0, 0, 1))
    sample, *samples = drawing.floats(_SAMPLES + 1, *drawing.input.shape) + middle
    model = onnx.shape_inference.infer_shapes(drawing.model(outputs))
    form, activations, weights = drawing.pick(*_FORMS)
    every_kind = sorted({each.op_type for each in drawing.nodes})
    with tempfile.TemporaryDirectory() as folder, _quietly():
        source, result = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source, result, _Samples(samples), quant_format=form,
            activation_type=activations, weight_type=weights,
            per_channel=weights == QuantType.QInt8 and drawing.pick(False, True),
            op_types_to_quantize=drawing.pick(None, every_kind, every_kind),
            extra_options={"ForceQuantizeNoInputCheck": drawing.pick(False, True)},
        )  # fmt: skip
        return result.read_bytes(), [sample]
