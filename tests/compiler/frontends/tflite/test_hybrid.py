"""Dynamic-range layers round their inputs as LiteRT does, and multiply on the accelerator."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tilewright as tw
from support.graphs import evaluate_graph
from support.shared import shared
from support.tflite_models import (
    RELU,
    SAME,
    VALID,
    Model,
    assert_agrees,
    invoke,
    packed,
    run_litert,
    unpacked,
)
from tilewright.compiler.frontends.tflite import import_tflite


def weights(model, shape, axis=None, bits=8):
    """With a scale for each index of `axis`. TFLite's specification leaves -128 out, and its
    kernel for x86 gets that value's sign wrong."""
    scale = model.scale(0.002) if axis is None else model.random.uniform(1e-3, 4e-3, shape[axis])
    steps = np.maximum(model.values(shape, "int8"), -127) >> 8 - bits
    tensor = model.tensor(shape, f"int{bits}", scale=scale, zero=0, axis=axis or 0)
    if bits == 4:
        pairs = steps.reshape(-1, 2).view(np.uint8)
        steps = pairs[:, 0] & 15 | pairs[:, 1] << 4
    model.store(tensor, steps.tobytes())
    return tensor


def bias(model, channels):
    return model.constant(model.values(channels))


def dense(model, x, depth=32, channels=12, axis=None, bits=8, **options):
    operands = [x, weights(model, (channels, depth), axis, bits), bias(model, channels)]
    return model.op("FULLY_CONNECTED", operands, None, "FullyConnected", **options)


def conv(model, x, shape, axis=None, bits=8, stride=1, **options):
    operands = [x, weights(model, shape, axis, bits), bias(model, shape[0])]
    return model.op("CONV_2D", operands, None, "Conv2D", strideH=stride, strideW=stride, **options)


def depthwise(model, x, channels, stride=1, **options):
    operands = [x, weights(model, (1, 3, 3, channels), 3), bias(model, channels)]
    options |= {"strideH": stride, "strideW": stride, "depthMultiplier": channels // 8}
    return model.op("DEPTHWISE_CONV_2D", operands, None, "DepthwiseConv2D", **options)


def transposed(model, x, kernel, size, axis=0, padding=SAME):
    filters = weights(model, (5, kernel, kernel, 8), axis)
    operands = [[x.shape[0], size, size, 5], filters, x, bias(model, 5)]
    options = {"strideH": 2, "strideW": 2, "padding": padding}
    return model.op("TRANSPOSE_CONV", operands, None, "TransposeConv", **options)


def batch_matmul(model, x, shape, axis=None, **options):
    operands = [x, weights(model, shape, axis)]
    return model.op("BATCH_MATMUL", operands, None, "BatchMatMul", **options)


ROWS, IMAGES, ASYMMETRIC = (3, 32), (3, 6, 6, 8), {"asymmetricQuantizeInputs": True}
LAYERS = {
    "dense": (ROWS, dense, {}),
    "dense asymmetric": (ROWS, dense, ASYMMETRIC | {"fusedActivationFunction": RELU}),
    "dense per channel": ((3, 2, 32), dense, {"axis": 0, "keepNumDims": True}),
    "dense int4": (ROWS, dense, ASYMMETRIC | {"axis": 0, "bits": 4}),
    "conv": (IMAGES, conv, {"shape": (4, 3, 3, 8)}),
    "conv per channel": (IMAGES, conv, {"shape": (4, 3, 3, 8), "axis": 0, "stride": 2}),
    "conv dilated": (IMAGES, conv, {"shape": (4, 2, 3, 8), "axis": 0, "dilationWFactor": 2}),
    "conv unpadded": (IMAGES, conv, {"shape": (4, 3, 3, 8), "axis": 0, "padding": VALID}),
    "conv in groups": (IMAGES, conv, {"shape": (6, 3, 3, 4), "axis": 0}),
    "conv int4": (IMAGES, conv, {"shape": (4, 3, 3, 8), "axis": 0, "bits": 4}),
    "depthwise": (IMAGES, depthwise, {"channels": 8, "fusedActivationFunction": RELU}),
    "depthwise doubling": (IMAGES, depthwise, {"channels": 16, "stride": 2}),
    "transposed": (IMAGES, transposed, {"kernel": 3, "size": 12}),
    "transposed per tensor": (IMAGES, transposed, {"kernel": 4, "size": 12, "axis": None}),
    "transposed with gaps": (IMAGES, transposed, {"kernel": 1, "size": 11, "padding": VALID}),
    "matmul": ((3, 5, 32), batch_matmul, {"shape": (32, 6)}),
    "matmul asymmetric": ((3, 5, 32), batch_matmul, ASYMMETRIC | {"shape": (3, 32, 6), "axis": 2}),
    "matmul adjoint": ((3, 32, 5), batch_matmul, {"shape": (6, 32), "adjX": True, "adjY": True}),
}


def one_layer(case):
    """Its samples have different ranges, and the last is all zeros."""
    model, (shape, layer, options) = Model(dtype="float32"), LAYERS[case]
    x = (model.values(shape) + 1) * np.float32([1, 30, 0]).reshape(-1, *[1] * (len(shape) - 1))
    return model.to_bytes(layer(model, model.input(x), **options)), model.samples


def compiled(data, folder, **options):
    (folder / "model.tflite").write_bytes(data)
    return tw.compile(folder / "model.tflite", **options)


def host_macs(report):
    return sum(layer.macs for layer in report.layers if layer.device == "host")


def relative_error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("case", LAYERS)
def test_a_layer_gives_litert_s_results_from_the_accelerator(case, tmp_path):
    data, samples = one_layer(case)
    run = compiled(data, tmp_path).run(*samples)
    (result,), (expected,) = run.outputs.values(), run_litert(data, samples)
    if "transposed" in case:  # LiteRT scales each product, and adds them up in float32.
        assert_agrees([result], data, samples)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)
    assert run.report.launches == 1 and run.report.macs and not host_macs(run.report)


@pytest.mark.parametrize("options", [{}, ASYMMETRIC], ids=["symmetric", "asymmetric"])
def test_ties_and_rows_of_one_sign_round_as_in_litert(options):
    model = Model(dtype="float32")
    halves = model.random.integers(-100, 100, (6, 37)) + 0.5
    halves[:4, :2] = [[-127, 127], [-127, 128], [-100, 155], [-127.5, 127.5]]
    halves[4], halves[5] = np.abs(halves[4]), -np.abs(halves[5])
    data = model.to_bytes(dense(model, model.input(np.float32(halves)), 37, **options))
    assert_agrees(evaluate_graph(import_tflite(data, "model"), *model.samples), data, model.samples)


def in_blocks(model, tensor, block_size):
    """A function from an output to the file, in which `tensor` has a scale for each block."""
    rows, depth = tensor.shape
    scales = model.random.uniform(0.01, 0.05, (rows, depth // block_size)).astype(np.float16)
    details = schema.BlockwiseQuantizationT()
    details.scales, details.zeroPoints = model.constant(scales).index, -1
    details.blockSize = block_size

    def to_bytes(output):
        file = unpacked(model.to_bytes(output))
        quantization = schema.QuantizationParametersT()
        quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
        quantization.details = details
        file.subgraphs[0].tensors[tensor.index].quantization = quantization
        return packed(file)

    return to_bytes


def run_optimized(data, samples):
    """LiteRT's one kernel for a blockwise dense layer is not among its reference kernels."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return invoke(interpreter, samples)[0]


def blockwise_dense(rows, block_size=32):
    model = Model(dtype="float32")
    matrix = weights(model, (24, 128), bits=4)
    to_bytes = in_blocks(model, matrix, block_size)
    operands = [model.input((rows, 128)), matrix, bias(model, 24)]
    return to_bytes(model.op("FULLY_CONNECTED", operands, None, "FullyConnected")), model.samples


@pytest.mark.parametrize(("rows", "block_size"), [(1, 32), (5, 64), (2, 128)])
def test_blockwise_weights_multiply_on_the_accelerator(rows, block_size, tmp_path):
    data, samples = blockwise_dense(rows, block_size)
    run = compiled(data, tmp_path).run(*samples)
    assert relative_error(*run.outputs.values(), run_optimized(data, samples)) < 1e-6
    assert (run.report.launches, run.report.macs) == (1, rows * 24 * 128)


def test_a_blockwise_embedding_gives_litert_s_rows():
    model = Model(dtype="float32")
    table = weights(model, (10, 64), bits=4)
    to_bytes = in_blocks(model, table, 32)
    data = to_bytes(model.op("EMBEDDING_LOOKUP", [model.input(np.int32([9, 0, 4])), table]))
    assert_agrees(evaluate_graph(import_tflite(data, "model"), *model.samples), data, model.samples)


def network():
    model = Model(dtype="float32")
    y = conv(model, model.input((1, 6, 6, 8)), (8, 3, 3, 8), 0, fusedActivationFunction=RELU)
    y = conv(model, depthwise(model, y, 8, stride=2), (16, 1, 1, 8))
    return model.to_bytes(dense(model, y, 144, axis=0, **ASYMMETRIC)), model.samples


def test_each_sample_of_a_batch_has_scales_of_its_own(tmp_path):
    data, (x,) = network()
    samples = np.concatenate([x, 20 * x + 3, 0 * x])
    (result,) = compiled(data, tmp_path, batch=3).run(samples).outputs.values()
    expected = [run_litert(data, [sample[None]])[0][0] for sample in samples]
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("case", ["network", "blockwise", "transposed", "matmul asymmetric"])
def test_quantize_makes_a_model_fully_integer(case, tmp_path):
    make = {"network": network, "blockwise": lambda: blockwise_dense(4)}.get(case)
    data, (x,) = make() if make else one_layer(case)
    dynamic = compiled(data, tmp_path).report()
    run = compiled(data, tmp_path, quantize=x).run(x)
    assert relative_error(*run.outputs.values(), run_optimized(data, [x])) < 0.03
    assert (run.report.launches, run.report.macs) == (1, dynamic.macs)
    assert not any("dynamic" in op for layer in run.report.layers for op in layer.ops)
    assert any("add --quantize" in note for note in dynamic.notes)
    assert not any("add --quantize" in note for note in run.report.notes)


@pytest.mark.parametrize("name", ["dynamic_range", "hybrid_uint8_weights"])
def test_a_converter_s_file_gives_its_expected_outputs(cli, name, tmp_path):
    folder = shared(f"cases/{name}")
    files = "--input", *folder.glob("input.*"), "--output", tmp_path / "out.npz"
    assert cli("run", folder / "model.tflite", *files)[0] == 0
    with np.load(folder / "expected.npz") as stored, np.load(tmp_path / "out.npz") as outputs:
        assert relative_error(*outputs.values(), *stored.values()) < 1e-6


def test_a_saved_module_runs_the_same_and_can_still_be_made_integer(tmp_path):
    data, (x,) = network()
    compiled(data, tmp_path).save(tmp_path / "model.twm")
    assert_agrees(tw.compile(tmp_path / "model.twm").run(x).outputs.values(), data, [x])
    assert tw.compile(tmp_path / "model.twm", quantize=x).report().launches == 1
