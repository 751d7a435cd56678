"""Building small seeded TFLite models, and running them on LiteRT's reference kernels."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

from support.graphs import evaluate_graph

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple
    dtype: str
    scale: float | None
    zero: int


def litert(data, *, keep_all=False):
    interpreter = Interpreter(
        model_content=data,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=keep_all,
    )
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, inputs):
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def run_litert(data, inputs):
    return invoke(litert(data), inputs)


def first_run(graph, *samples):
    """The results of a graph, from its initial state."""
    initial = [found.initial for found, _ in graph.state]
    return evaluate_graph(graph, *samples, *initial)[: len(graph.results)]


def assert_agrees(results, data, samples, steps=0):
    """Integers may be `steps` from LiteRT's."""
    assert_near(results, run_litert(data, samples), steps)


def assert_near(results, expected_results, steps=0):
    for result, expected in zip(results, expected_results, strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        bound = 1e-5 * np.abs(expected).max() if expected.dtype == np.float32 else steps
        np.testing.assert_allclose(result.astype(float), expected.astype(float), 0, bound)


def run_signature(data, key, inputs):
    return list(litert(data).get_signature_runner(key)(**inputs).values())


def run_resized(data, inputs):
    interpreter = litert(data)
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    return invoke(interpreter, inputs)


def unpacked(data):
    """The file as objects, whose fields a test may change."""
    return schema.ModelT.InitFromPackedBuf(data, 0)


def packed(file):
    builder = flatbuffers.Builder(1024)
    builder.Finish(file.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class Model:
    """8-bit tensors get a seeded scale and zero point unless they are given one. In an int16 model,
    int16 tensors get a scale."""

    def __init__(self, seed=0, dtype="int8"):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.samples, self.bias_dtype = [], "int64" if dtype == "int16" else "int32"
        self._file = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[]
        )
        self.sparse_share = 0
        """Of the layers, whose weights get the pattern 2:4."""
        self._start_subgraph()

    def values(self, shape, dtype=None):
        dtype = dtype or self.dtype
        if "float" in dtype:
            return self.random.normal(0, 2, shape).astype(dtype)
        if dtype == self.dtype == "int16":
            return self.random.integers(-32768, 32768, shape).astype(dtype)
        low, high = {"bool": (0, 2), "uint8": (0, 256)}.get(dtype, (-128, 128))
        return self.random.integers(low, high, shape).astype(dtype)

    def scale(self, around=0.04):
        return float(np.float32(around * 2 ** self.random.uniform(-1, 1)))

    def zero(self, dtype=None):
        return int(self.random.integers(-40, 40)) + (128 if (dtype or self.dtype) == "uint8" else 0)

    def input(self, sample, dtype=None, dynamic=(), **quantization):
        """`sample` is a shape, or the array that the model will be run on. The `dynamic` axes are
        stored as the converter stores them, with a placeholder of 1."""
        sample = self.values(sample, dtype) if isinstance(sample, tuple) else sample
        tensor = self.tensor(sample.shape, sample.dtype.name, **quantization)
        if dynamic:
            entry = self._graph.tensors[tensor.index]
            entry.shapeSignature = [-1 if i in dynamic else n for i, n in enumerate(sample.shape)]
            entry.shape = [abs(extent) for extent in entry.shapeSignature]
        self._graph.inputs.append(tensor.index)
        self.samples.append(sample)
        return tensor

    def constant(self, values, **quantization):
        """Lists and Python integers become int32."""
        array = np.asarray(values, None if isinstance(values, np.ndarray | np.generic) else "int32")
        tensor = self.tensor(array.shape, array.dtype.name, **quantization)
        self.store(tensor, array.tobytes())
        return tensor

    def store(self, tensor, raw):
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(raw, np.uint8)
        self._graph.tensors[tensor.index].buffer = len(self._file.buffers)
        self._file.buffers.append(buffer)

    def tensor(self, shape, dtype, scale=None, zero=None, axis=0):
        if dtype in ("int8", "uint8"):
            scale = self.scale() if scale is None else scale
            zero = self.zero(dtype) if zero is None else zero
        elif dtype == self.dtype == "int16":
            scale = self.scale() / 256 if scale is None else scale
        entry, index = schema.TensorT(), len(self._graph.tensors)
        entry.name, entry.shape = f"t{index}", list(shape)
        entry.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            entry.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale = np.atleast_1d(scale).tolist()
            quantization.zeroPoint = np.ravel([zero or 0] * np.size(scale)).tolist()
            quantization.quantizedDimension = axis
        self._graph.tensors.append(entry)
        return Tensor(index, tuple(shape), dtype, scale, zero or 0)

    def entry(self, tensor):
        """Its table in the file."""
        return self._graph.tensors[tensor.index]

    def variable(self, shape, dtype, scale=None, zero=None):
        tensor = self.tensor(shape, dtype, scale, zero)
        self.entry(tensor).isVariable = True
        return tensor

    def intermediates(self, tensors):
        """Gives them to the last operator."""
        self._graph.operators[-1].intermediates = [tensor.index for tensor in tensors]

    def subgraph(self, build, arguments):
        """The index of a new one. `build` takes a tensor like each argument, and gives a list."""
        caller, index = self._graph, len(self._file.subgraphs)
        self._start_subgraph()
        inputs = [self.like(tensor, tensor.shape) for tensor in arguments]
        self._graph.inputs = [tensor.index for tensor in inputs]
        self._graph.outputs = [tensor.index for tensor in build(*inputs)]
        self._graph = caller
        return index

    def result(self, dtype=None, shape=(), **quantization):
        """A tensor for an operator to write. LiteRT works out its shape."""
        return self.tensor(shape, dtype or self.dtype, **quantization)

    def like(self, tensor, shape=()):
        return self.tensor(shape, tensor.dtype, tensor.scale, tensor.zero)

    def op(self, kind, inputs, outputs=None, options=None, /, **fields):
        """Inputs that are not tensors become constants. `options` names the schema's table
        for the fields; without it they are a custom operator's."""
        outputs = self.result() if outputs is None else outputs
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        code, entry = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), kind
        code.version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has no first version of it
        entry.opcodeIndex = len(self._file.operatorCodes)
        entry.inputs = [-1 if x is None else x.index for x in inputs]
        entry.outputs = [x.index for x in (outputs if isinstance(outputs, list) else [outputs])]
        if options:
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            entry.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        elif fields:
            entry.customOptions = list(flexbuffers.Dumps(fields))
        self._file.operatorCodes.append(code)
        self._graph.operators.append(entry)
        return outputs

    def signature(self, key, inputs, output):
        """Ends the subgraph as an entry point, with `inputs` by name, and starts another."""
        self._graph.outputs = [output.index]
        self._file.signatureDefs.append(
            schema.SignatureDefT(
                inputs=[schema.TensorMapT(name, x.index) for name, x in inputs.items()],
                outputs=[schema.TensorMapT("result", output.index)],
                signatureKey=key,
                subgraphIndex=len(self._file.subgraphs) - 1,
            )
        )
        self._start_subgraph()

    def to_bytes(self, outputs=None):
        """A model whose subgraphs all have signatures needs no outputs here."""
        if outputs is None:
            self._file.subgraphs = [graph for graph in self._file.subgraphs if graph.outputs]
        else:
            self._graph.outputs = [
                x.index for x in (outputs if isinstance(outputs, list) else [outputs])
            ]
        return packed(self._file)

    def _start_subgraph(self):
        self._graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self._file.subgraphs.append(self._graph)
