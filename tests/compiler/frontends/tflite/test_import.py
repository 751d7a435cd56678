"""What the TFLite front end maps layers onto, and how it treats batches and bad files."""

import numpy as np
import pytest

from support import tflite_layers as layers
from support.damage import damaged
from support.graphs import evaluate_graph, labels
from support.tflite_models import RELU, SAME, VALID, Model, assert_agrees, run_litert
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite import import_tflite


def imported(model, outputs, **options):
    return import_tflite(model.to_bytes(outputs), "model", **options)


def agrees(model, outputs):
    graph = imported(model, outputs)
    expected = run_litert(model.to_bytes(outputs), model.samples)
    np.testing.assert_equal(evaluate_graph(graph, *model.samples), expected)
    return graph


def classifier(model, shape=(1, 6, 6, 3)):
    x = model.input(shape)
    padded = model.op("PAD", [x, [[0, 0], [1, 1], [1, 1], [0, 0]]], model.like(x, (1, 8, 8, 3)))
    y = layers.conv(model, padded, 3, padding=VALID, activation=RELU)
    y = layers.arithmetic(model, "ADD", layers.conv(model, y, 3, depthwise=True), x)
    y = model.op("SLICE", [y, [0, 1, 0, 0], [1, 4, -1, -1]], model.like(y, (1, 4, 6, 3)))
    y = model.op("MEAN", [y, [1, 2]], model.like(y, (1, 1, 1, 3)), "Reducer", keepDims=True)
    y = layers.dense(model, model.op("RESHAPE", [y, [1, -1]], model.like(y, (1, 3))), 5)
    shares = model.result(scale=1 / 256, zero=0 if model.dtype == "uint8" else -128)
    return model.op("SOFTMAX", [y], shares, "Softmax", beta=1.0)


def test_pads_fold_into_windows_and_uint8_is_converted_only_at_the_edges():
    model = Model(dtype="uint8")
    graph = agrees(model, classifier(model))
    assert labels(graph) == [
        *("recenter", "quantized_conv2d", "quantized_conv2d", "quantized_add", "slice"),
        *("quantized_sum_pool", "reshape", "quantized_matmul", "quantized_softmax", "recenter"),
    ]


def test_ports_keep_the_files_names_types_and_quantisation():
    model = Model(dtype="uint8")
    x = model.input((1, 4), scale=0.5, zero=200)
    graph = imported(model, model.op("RELU", [x], model.result(scale=0.25, zero=3)))
    ports = [(p.name, p.value.dtype, p.scale, p.zero_point) for p in graph.inputs + graph.outputs]
    assert ports == [("t0", "uint8", 0.5, 200), ("t1", "uint8", 0.25, 3)]


def test_a_chain_of_functions_of_one_value_is_one_lookup():
    model = Model()
    x = model.op("HARD_SWISH", [model.input((300,))])
    x = layers.arithmetic(model, "MUL", x, model.constant(np.int8(90)))
    x = model.op("QUANTIZE", [x], model.like(x))
    assert labels(agrees(model, model.op("RELU6", [x]))) == ["hard_swish+mul+requantize+relu6"]


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    model = Model()
    y = layers.transposed_conv(model, model.input((1, 5, 6, 3)), 7, (4, 4), (2, 2), SAME)
    assert sum(node.macs for node in agrees(model, y).nodes) == 5 * 6 * 3 * 7 * 4 * 4


def test_a_function_of_a_concatenation_is_applied_to_the_parts():
    model = Model()
    x = model.input((2, 50))
    parts = [x, model.op("QUANTIZE", [model.input((3, 50))], model.like(x))]
    whole = model.op("CONCATENATION", parts, model.like(x), "Concatenation")
    graph = agrees(model, model.op("RELU", [whole]))
    assert labels(graph) == ["relu", "requantize+relu", "concatenate"]


def test_shape_arithmetic_may_take_empty_slices():
    model = Model()
    x = model.input((2, 4, 3))
    shape = model.op("SHAPE", [x], model.result("int32"), "Shape", outType=2)
    nothing = model.op("STRIDED_SLICE", [shape, [0], [-3], [1]], model.like(shape), "StridedSlice")
    target = model.op("CONCATENATION", [nothing, [-1, 3]], model.like(shape), "Concatenation")
    assert labels(agrees(model, model.op("RESHAPE", [x, target], model.like(x)))) == ["reshape"]
    with pytest.raises(TilewrightError, match="has no elements"):
        imported(model, nothing)


def test_four_bit_weights_are_unpacked():
    model = Model()
    x, weights = model.input((2, 6)), model.tensor((3, 6), "int4", scale=0.1, zero=0)
    model.store(weights, model.values(9).tobytes())
    agrees(model, model.op("FULLY_CONNECTED", [x, weights, None], None, "FullyConnected"))


def test_dynamic_range_layers_multiply_integers():
    model = Model(dtype="float32")
    weights = model.constant(np.maximum(model.values((5, 40), "int8"), -127), scale=0.01, zero=0)
    y = model.op("FULLY_CONNECTED", [model.input((2, 40)), weights, None], None, "FullyConnected")
    graph = imported(model, y)
    assert_agrees(evaluate_graph(graph, *model.samples), model.to_bytes(y), model.samples)
    assert "quantized_matmul" in labels(graph)


@pytest.mark.parametrize("options", [{"batch": 3}, {"shapes": {"t0": (3, 6, 6, 3)}}])
def test_a_batch_gives_each_sample_its_own_result(options):
    model = Model()
    data, samples = model.to_bytes(classifier(model)), model.values((3, 6, 6, 3))
    (result,) = evaluate_graph(import_tflite(data, "model", **options), samples)
    expected = [run_litert(data, [sample[None]])[0][0] for sample in samples]
    np.testing.assert_array_equal(result, expected, strict=True)


def test_another_image_size_flows_through_the_graph():
    model = Model()
    y = layers.conv(model, model.input((1, 6, 6, 3)), 4, stride=(2, 2))
    assert imported(model, y, shapes={"t0": (1, 9, 20, 3)}).outputs[0].value.shape == (1, 5, 10, 4)


@pytest.mark.parametrize(
    ("kind", "constants"),
    [("MEAN", [[0]]), ("TRANSPOSE", [[1, 0]]), ("SLICE", [[1, 0], [1, 4]]), ("TILE", [[2, 1]])],
)
def test_a_model_that_would_mix_samples_takes_no_batch(kind, constants):
    model = Model(dtype="float32")
    with pytest.raises(TilewrightError, match=rf"\({kind}\): .* takes no batch"):
        imported(model, model.op(kind, [model.input((2, 4)), *constants]), batch=2)


@pytest.mark.parametrize(("kind", "dtype"), [("ADD", "float32"), ("LESS", "bool")])
def test_a_batch_is_not_broadcast_against_another_axis_of_its_size(kind, dtype):
    model = Model(dtype="float32")
    y = model.op(kind, [model.input((1, 2, 3)), model.input((1, 3))], model.result(dtype))
    with pytest.raises(TilewrightError, match="takes no batch"):
        imported(model, y, batch=2)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"t00": (1, 6, 6, 3)}, "no input 't00'; the inputs are 't0'. Did you mean 't0'"),
        ({"t0": (6, 6, 3)}, r"'t0' has 4 dimensions and was given \[6, 6, 3\]"),
        ({"t0": (1, 6, 6, 7)}, r"\(CONV_2D\): .* do not fit 7 input channels"),
        ({"t0": (1, 10**5, 10**5, 3)}, "above the limit of 1024 MiB"),
    ],
)
def test_a_wrong_shape_is_named(shapes, message):
    model = Model()
    with pytest.raises(TilewrightError, match=message):
        imported(model, classifier(model), shapes=shapes)


def test_one_message_lists_every_unsupported_operator_and_type_with_its_nodes():
    model = Model()
    x = model.op(
        "MyOperator",
        [model.op("LSH_PROJECTION", [model.op("LSH_PROJECTION", [model.input((4,))])])],
    )
    x = model.op("SIN", [x], model.result("int16", scale=0.1))
    with pytest.raises(TilewrightError) as refusal:
        imported(model, model.op("CAST", [x], model.result("complex64")))
    assert str(refusal.value).splitlines()[1:-1] == [
        "  the operator LSH_PROJECTION, at 't1', 't2'",
        "  the operator MyOperator (custom), at 't3'",
        "  the operator SIN on int16, at 't4'",
        "  the type complex64, at 't5'",
    ]


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("ethos-u", "Vela has compiled this file.* Give the original"),
        ("edgetpu-custom-op", "Edge TPU compiler has compiled this file.* Give the original"),
        ("FlexTensorListReserve", "a fixed batch size and sequence length"),
        ("FlexErf", "with supported operators"),
    ],
)
def test_a_refusal_gives_advice_for_its_cause_and_no_other(kind, advice):
    model = Model()
    with pytest.raises(TilewrightError, match=advice) as refusal:
        imported(model, model.op("RELU", [model.op(kind, [model.input((4,))])]))
    assert "int8" not in str(refusal.value)


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ({"scale": 0.0}, "one scale, above zero"),
        ({"scale": float("nan")}, "negative or not finite"),
        ({"zero": 300}, "zero point outside int8"),
        ({"zero": [1, 2, 3]}, "3 zero points and 1 scales"),
    ],
)
def test_senseless_quantisation_is_named(quantization, message):
    model = Model()
    with pytest.raises(TilewrightError, match=f"'t0' .*{message}"):
        imported(model, model.op("RELU", [model.input((4,), **quantization)]))


def test_a_chain_of_5000_layers_imports():
    model = Model(dtype="int32")
    x = model.input((2,))
    for _ in range(5000):
        x = model.op("NEG", [x])
    assert len(imported(model, x).nodes) == 5000


def test_a_file_cut_anywhere_is_refused_or_unchanged():
    model = Model()
    data = model.to_bytes(classifier(model))
    whole = str(import_tflite(data, "model"))
    for size in range(8, len(data), 23):
        try:
            assert str(import_tflite(data[:size], "model")) == whole
        except TilewrightError as error:
            assert "truncated or damaged" in str(error)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [250, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_damaged_file_gives_a_valid_graph_or_one_error(count):
    model, refused = Model(), 0
    for data in damaged(model.to_bytes(classifier(model)), count):
        try:
            graph = import_tflite(data, "model")
        except TilewrightError:
            refused += 1
        else:
            graph.verify()
    assert 0 < refused < count


@pytest.mark.parametrize("name", ["t1", "offset"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_fixed_input_is_a_constant_by_either_of_its_names(name, dtype):
    model = Model(dtype=dtype)
    x, offset = model.input((2, 3)), model.input((2, 3))
    model.signature("main", {"x": x, "offset": offset}, layers.arithmetic(model, "ADD", x, offset))
    data, (sample, constant) = model.to_bytes(), model.samples
    graph = import_tflite(data, "model", fixed={name: constant})
    assert [port.name for port in graph.inputs] == ["t0"]
    np.testing.assert_equal(evaluate_graph(graph, sample), run_litert(data, model.samples))
    with pytest.raises(TilewrightError, match="--fix: there is no input 't9'"):
        import_tflite(data, "model", fixed={"t9": 1})
