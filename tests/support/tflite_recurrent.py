"""Recurrent layers, loops, variables and sparse weights for `tflite_models.Model`."""

import itertools

import numpy as np

from support import tflite_layers as layers
from support.tflite_models import RELU, schema

TANH = schema.ActivationFunctionType.TANH
_SEQUENCE_OPTIONS = {
    "LSTM": "LSTM",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTM",
    "RNN": "RNN",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNN",
}


def _weights(model, shape, dtype, size):
    """Their RMS is about `size`."""
    if dtype == "float32":
        return model.constant(model.values(shape, dtype) * np.float32(size / 2))
    most = 127 if dtype == "uint8" else np.iinfo(dtype).max  # which holds the bytes of int8
    stored = model.random.integers(-most, most + 1, shape).astype(dtype)
    return model.constant(stored, scale=model.scale(1.7 * size / most), zero=0)


def _bias(model, count, dtype, spread=3000):
    if dtype == "float32":
        return _weights(model, count, dtype, 0.5)
    return model.constant(model.random.normal(0, spread, count).astype(np.int32), scale=1.0)


def _streams(x, fields):
    return x.shape[1 if fields.get("timeMajor") and len(x.shape) == 3 else 0]


def _lstm_weights(model, x, units, outputs, parts, dtype):
    def each_gate(make):
        return [None if "coupled" in parts else make(), make(), make(), make()]

    is_integer, depth = x.dtype == "int8", x.shape[-1]
    direct = each_gate(lambda: _weights(model, (units, depth), dtype, 0.7 / depth**0.5))
    recurrent = each_gate(lambda: _weights(model, (units, outputs), dtype, 2 / outputs**0.5))
    if "diagonal" in parts:
        recurrent = each_gate(lambda: _weights(model, units, "float32", 1))
    peepholes, projection = [None] * 3, [None] * 2
    if "peepholes" in parts:
        peepholes = each_gate(lambda: _weights(model, units, "int16" if is_integer else dtype, 0.4))
    biases = each_gate(lambda: _bias(model, units, x.dtype, 3e6 if "norms" in parts else 3000))
    if "projection" in parts:
        matrix = _weights(model, (outputs, units), dtype, 1 / units**0.5)
        projection = [matrix, _bias(model, outputs, x.dtype, 300)]
    norms = each_gate(lambda: _weights(model, units, "int16" if is_integer else "float32", 1))
    return [*direct, *recurrent, *peepholes[:3], *biases, *projection], norms


def lstm(model, x, units, parts="", *, weights=None, cell_exponent=-11, kind=None, **fields):
    """`parts` may name: coupled, peepholes, projection, norms, diagonal."""
    kind = kind or ("LSTM" if len(x.shape) == 2 else "UNIDIRECTIONAL_SEQUENCE_LSTM")
    ways, is_integer = 2 if kind.startswith("BI") else 1, x.dtype == "int8"
    outputs = units - 3 if "projection" in parts else units
    hidden = {"scale": model.scale(1 / 128), "zero": model.zero()} if is_integer else {}
    cell = ("int16", 2.0**cell_exponent) if is_integer else ("float32",)
    inputs, state = [x], []
    for _ in range(ways):
        constants, norms = _lstm_weights(model, x, units, outputs, parts, weights or x.dtype)
        inputs += constants
        state.append(model.variable((_streams(x, fields), outputs), x.dtype, **hidden))
        state.append(model.variable((_streams(x, fields), units), *cell))
    inputs += state + (norms if "norms" in parts else [None] * (4 if ways == 1 else 9))
    result = _recurrent(model, kind, inputs, outputs, hidden, fields)
    if is_integer:
        gates = [model.tensor((0,), "int16", model.scale(2**-12)) for _ in range(4)]
        if "projection" in parts:
            hidden = {"scale": model.scale(1 / 128)}
        model.intermediates([*gates, model.tensor((0,), "int8", **hidden)])
    return result


def rnn(model, x, units, *, weights="float32", kind=None, **fields):
    kind = kind or ("RNN" if len(x.shape) == 2 else "UNIDIRECTIONAL_SEQUENCE_RNN")
    inputs = [x]
    for _ in range(2 if kind.startswith("BI") else 1):
        inputs += [_weights(model, (units, n), weights, 0.6 / n**0.5) for n in (x.shape[-1], units)]
        inputs.append(_bias(model, units, "float32"))
        inputs.append(model.variable((_streams(x, fields), units), "float32"))
    return _recurrent(model, kind, inputs + [None] * 3 * kind.startswith("BI"), units, {}, fields)


def _recurrent(model, kind, inputs, width, quantization, fields):
    x, count = inputs[0], 2 if kind.startswith("BI") and not fields.get("mergeOutputs") else 1
    results = [model.result(x.dtype, (*x.shape[:-1], width), **quantization) for _ in range(count)]
    fields = {"fusedActivationFunction": TANH} | fields
    if kind.startswith("BI"):
        fields.setdefault("timeMajor", False)
    model.op(kind, inputs, results, _SEQUENCE_OPTIONS[kind], **fields)
    return results if count > 1 else results[0]


def svdf(model, x, units, rank=2, length=5, weights=None):
    (streams, depth), filters, is_integer = x.shape, units * rank, x.dtype == "int8"
    features = _weights(model, (filters, depth), weights or x.dtype, 0.5 / depth**0.5)
    times = _weights(model, (filters, length), "int16" if is_integer else features.dtype, 0.3)
    kept = ("int16", model.scale(2**-9)) if is_integer else ("float32",)
    memory = model.variable((streams, filters * length), *kept)
    inputs = [x, features, times, _bias(model, units, x.dtype, 1e6), memory]
    result = model.result(shape=(streams, units))
    return model.op("SVDF", inputs, result, "SVDF", rank=rank, fusedActivationFunction=RELU)


# Variables


def handle(model, name):
    result = model.result("resource")
    return model.op("VAR_HANDLE", [], result, "VarHandle", container="", sharedName=name)


def read(model, variable, like):
    return model.op("READ_VARIABLE", [variable], model.like(like, like.shape))


def assign(model, variable, value):
    model.op("ASSIGN_VARIABLE", [variable, value], [])


def initialise(model, like, **arrays):
    """The arrays have the quantisation of `like`."""

    def body():
        for name, array in arrays.items():
            first = model.constant(array, scale=like.scale, zero=like.zero)
            assign(model, handle(model, name), first)
        return []

    model.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=model.subgraph(body, []))


def joined(model, parts, axis):
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return model.op("CONCATENATION", parts, model.like(parts[0], shape), "Concatenation", axis=axis)


def with_history(model, x, name, frames, axis=1):
    """`x` after the frames before it, as a streaming convolution has it."""
    shape = (*x.shape[:axis], frames, *x.shape[axis + 1 :])
    initialise(model, x, **{name: model.values(shape, x.dtype)})
    variable = handle(model, name)
    old = model.op("READ_VARIABLE", [variable], model.like(x, shape))
    window = joined(model, [old, x], axis)
    start = [x.shape[axis] * (each == axis) for each in range(len(shape))]
    assign(model, variable, model.op("SLICE", [window, start, shape], model.like(x, shape)))
    return window


# Loops and branches


def counter_op(model, kind, a, b):
    return model.op(kind, [a, b], model.result("int32" if kind in ("ADD", "SUB") else "bool"))


def loop(model, values, condition, body):
    """Both functions take a tensor for each value."""
    indices = {
        "condSubgraphIndex": model.subgraph(lambda *given: [condition(*given)], values),
        "bodySubgraphIndex": model.subgraph(body, values),
    }
    return model.op("WHILE", values, [model.like(x, x.shape) for x in values], "While", **indices)


def repeat(model, count, values, body):
    """`body` takes the step's number, and then the values. `count` may be a tensor."""
    bound = model.constant(count) if isinstance(count, int) else count

    def step(i, bound, *given):
        return [counter_op(model, "ADD", i, 1), bound, *body(i, *given)]

    def goes_on(i, bound, *_):
        return counter_op(model, "LESS", i, bound)

    return loop(model, [model.constant(0), bound, *values], goes_on, step)[2:]


def branch(model, condition, x, then, otherwise):
    indices = {
        f"{name}SubgraphIndex": model.subgraph(lambda given, build=build: [build(given)], [x])
        for name, build in (("then", then), ("else", otherwise))
    }
    return model.op("IF", [condition, x], model.like(x, x.shape), "If", **indices)


def _with_entry(model, entries, i, entry, by_update):
    """`entries[i] = entry`, in either of the converter's spellings."""

    def vector(first, rest):
        first = model.op("RESHAPE", [first, [1]], model.result("int32", (1,)))
        return joined(model, [first, model.constant([rest] * len(entry.shape))], 0)

    row = model.op("RESHAPE", [entry, [1, *entry.shape]], model.like(entry, (1, *entry.shape)))
    result = model.like(entries, entries.shape)
    if by_update:
        return model.op("DYNAMIC_UPDATE_SLICE", [entries, row, vector(i, 0)], result)
    origin, rest, after = (
        [0] * len(row.shape),
        [-1] * len(row.shape),
        counter_op(model, "ADD", i, 1),
    )
    head = model.op("SLICE", [entries, origin, vector(i, -1)], model.like(row))
    tail = model.op("SLICE", [entries, vector(after, 0), rest], model.like(row))
    return model.op("CONCATENATION", [head, row, tail], result, "Concatenation")


def keras_rnn(model, steps=4, streams=1, units=6, by_update=False, as_floats=False):
    """A plain RNN over a time-major input. Gives every step's output, and the last. With
    `as_floats` the values pass between int8 steps as floats, as the converter has them."""
    sequence = model.input((steps, streams, 5))
    scale = {"scale": 1 / 128, "zero": 0} if model.dtype == "int8" else {}
    first = model.constant(model.values((streams, units)), **scale)
    blank = model.constant(np.zeros((steps, streams, units), model.dtype), **scale)

    def step(i, sequence, hidden, entries):
        x = model.op("GATHER", [sequence, i], model.like(sequence, sequence.shape[1:]), "Gather")
        total = layers.arithmetic(
            model, "ADD", *(layers.dense(model, v, units) for v in (x, hidden))
        )
        hidden = model.op("TANH", [total], model.like(hidden, hidden.shape))
        return [sequence, hidden, _with_entry(model, entries, i, hidden, by_update)]

    values = [sequence, first, blank]
    if not as_floats:
        return repeat(model, steps, values, step)[:0:-1]

    def real(tensors):
        return [model.op("DEQUANTIZE", [x], model.result("float32", x.shape)) for x in tensors]

    def stored(floats, likes):
        pairs = zip(floats, likes, strict=True)
        return [model.op("QUANTIZE", [x], model.like(like, x.shape)) for x, like in pairs]

    def float_step(i, *given):
        regridded = model.tensor(sequence.shape, "int8")
        return [given[0], *real(step(i, *stored(given, [regridded, first, blank]))[1:])]

    return stored(repeat(model, steps, real(values), float_step)[:0:-1], [blank, sequence])


# Sparse constants


def sparse(model, array, block=None, order=None, compressed=(-1,), index="Int32", **quantization):
    """The tensor, with about half of its blocks dropped. `block` has a size by axis, and the levels
    at the positions `compressed`, which count from the last of the tensor's own, are in CSR."""
    block, rank = block or {}, array.ndim
    sizes = [block.get(axis, 1) for axis in range(rank)]
    factored = [
        n for extent, size in zip(array.shape, sizes, strict=True) for n in (extent // size, size)
    ]
    tiles = array.reshape(factored).transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
    tiles = tiles.reshape(*tiles.shape[:rank], *block.values()).copy()
    tiles[model.random.random(tiles.shape[:rank]) < 0.5] = 0
    order = [*(order or range(rank)), *range(rank, tiles.ndim)]
    nodes, levels = [tiles.transpose(order)], []
    vector, kind = (
        getattr(schema, f"{index}VectorT"),
        getattr(schema.SparseIndexVector, f"{index}Vector"),
    )
    for depth in range(tiles.ndim):
        if depth - rank not in compressed:
            levels.append(schema.DimensionMetadataT(denseSize=len(nodes[0])))
            nodes = [child for node in nodes for child in node]
            continue
        kept = [[i for i, child in enumerate(node) if child.any()] for node in nodes]
        segments = [0, *itertools.accumulate(map(len, kept))]
        indices = list(itertools.chain(*kept))
        levels.append(
            schema.DimensionMetadataT(1, 0, kind, vector(segments), kind, vector(indices))
        )
        nodes = [node[i] for node, own in zip(nodes, kept, strict=True) for i in own]
    tensor = model.tensor(array.shape, array.dtype.name, **quantization)
    model.store(tensor, np.array(nodes, array.dtype).tobytes())
    model.entry(tensor).sparsity = schema.SparsityParametersT(order, list(block), levels)
    return tensor
