"""Making ONNX models, and running them in onnxruntime and through the host back end."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from support.graphs import evaluate_graph
from tilewright.compiler.frontends.onnx import import_onnx
from tilewright.compiler.quantize.calibration import Observer
from tilewright.tensorize_intrins.cpu import cpu_intrinsics


def node(op_type, inputs, outputs, **attributes):
    """Inputs and outputs are names separated by spaces; `_` leaves one out."""
    inputs, outputs = ([name.strip("_") for name in names.split()] for names in (inputs, outputs))
    domain, _, op_type = op_type.rpartition(".")
    return helper.make_node(op_type, inputs, outputs, outputs[0], domain=domain, **attributes)


def make_model(nodes, inputs, constants=None, outputs=("y",), opset=17):
    """Each input is an example array, or a shape for floats."""

    def declared(name, given):
        if isinstance(given, np.ndarray):
            code = helper.np_dtype_to_tensor_dtype(given.dtype)
            return helper.make_tensor_value_info(name, code, given.shape)
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given)

    graph = helper.make_graph(
        nodes,
        "test",
        [declared(*item) for item in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def oracle(model):
    """onnxruntime with nothing fused, and without the saturating int8 kernels of AVX2."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def unsaturating(path):
    """The model with the weights of integer layers as the equal uint8 ones. Without VNNI,
    onnxruntime's uint8 by int8 kernel saturates at 16 bits, whatever `oracle` asks of it."""
    model = onnx.load(path)
    weights_and_zero = {"QLinearConv": (3, 5), "QLinearMatMul": (3, 5), "MatMulInteger": (1, 3)}
    names = {
        layer.input[index]
        for layer in model.graph.node
        for index in weights_and_zero.get(layer.op_type, ())
    }
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.data_type == onnx.TensorProto.INT8:
            shifted = onnx.numpy_helper.to_array(tensor).view(np.uint8) ^ np.uint8(0x80)
            tensor.CopyFrom(onnx.numpy_helper.from_array(shifted, tensor.name))
    return model


def host_runner(graph):
    """A function from the graph's inputs to its outputs, as compiled code."""
    observer = Observer(graph, cpu_intrinsics())

    def run(*inputs):
        observer.run({port.name: array for port, array in zip(graph.inputs, inputs, strict=True)})
        return [observer[port.value].copy() for port in graph.outputs]

    return run


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-4):
    """Within a fraction of the largest expected element."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def assert_matches_oracle(model, folder, **feeds):
    """The imported graph, once it has given onnxruntime's results."""
    graph = import_onnx(saved(model, folder))
    graph.verify()
    assert_close(evaluate_graph(graph, *feeds.values()), oracle(model).run(None, feeds))
    return graph


def int8_share(graph):
    """The fraction of the graph's MACs that are in the operators that the accelerator runs."""
    macs = [(node.macs, node.op.name.startswith("quantized_")) for node in graph.nodes]
    return sum(count for count, is_int8 in macs if is_int8) / sum(count for count, _ in macs)
