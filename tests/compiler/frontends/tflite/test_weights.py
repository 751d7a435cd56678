"""What the types, scales and zero points of weights mean, operator by operator."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.graphs import evaluate_graph
from support.tflite_models import NONE, Model, run_litert
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite import import_tflite

# Several axes are as long as the output channels', so that scales would fit any of them.
SHAPE_AND_AXIS = {
    "CONV_2D": ((4, 4, 4, 4), 0),
    "DEPTHWISE_CONV_2D": ((1, 4, 4, 4), 3),
    "TRANSPOSE_CONV": ((4, 4, 4, 4), 0),
    "FULLY_CONNECTED": ((4, 4), 0),
    "BATCH_MATMUL": ((4, 4), 1),
    "EMBEDDING_LOOKUP": ((4, 4), 0),
}
CHANNELS = np.array([0.01, 0.02, 0.04, 0.08])


def layer(kind, dtype, *, inputs="float32", activation=NONE, is_input=False, **quantization):
    model, (shape, axis) = Model(dtype=inputs), SHAPE_AND_AXIS[kind]
    make = model.input if is_input else model.constant
    usual = {"scale": 0.01, "zero": 0, "axis": axis}
    weights = make(model.values(shape, dtype), **usual | quantization)
    bias = model.constant(model.values(4)) if inputs == "float32" else None
    fused = {"fusedActivationFunction": activation}
    window = {"strideH": 1, "strideW": 1, **fused}
    match kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            table = "Conv2D" if kind == "CONV_2D" else "DepthwiseConv2D"
            y = model.op(kind, [model.input((1, 5, 5, 4)), weights, bias], None, table, **window)
        case "TRANSPOSE_CONV":
            operands = [[1, 5, 5, 4], weights, model.input((1, 5, 5, 4)), bias]
            y = model.op(kind, operands, None, "TransposeConv", **window)
        case "FULLY_CONNECTED":
            y = model.op(
                kind, [model.input((3, 4)), weights, bias], None, "FullyConnected", **fused
            )
        case "BATCH_MATMUL":
            y = model.op(kind, [model.input((3, 4)), weights], None, "BatchMatMul")
        case "EMBEDDING_LOOKUP":
            y = model.op(kind, [model.input(np.int32([3, 0, 1])), weights])
    return model.to_bytes(y), model.samples


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        *((kind, "int8", {"scale": CHANNELS}) for kind in SHAPE_AND_AXIS),
        *(
            (kind, "uint8", {"is_input": is_input})
            for kind in ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP")
            for is_input in (False, True)
        ),
        ("FULLY_CONNECTED", "uint8", {"scale": CHANNELS}),
        ("EMBEDDING_LOOKUP", "uint8", {"scale": CHANNELS}),
        ("CONV_2D", "uint8", {"zero": 128}),
        ("CONV_2D", "int8", {"zero": 40}),
        ("DEPTHWISE_CONV_2D", "int8", {"zero": 40, "scale": CHANNELS}),
        ("TRANSPOSE_CONV", "int8", {"zero": 40}),
        ("FULLY_CONNECTED", "int8", {"activation": schema.ActivationFunctionType.TANH}),
    ],
)
def test_a_float_layer_reads_its_weights_as_symmetric_int8(kind, dtype, options):
    data, samples = layer(kind, dtype, **options)
    (result,) = evaluate_graph(import_tflite(data, "model"), *samples)
    (expected,) = run_litert(data, samples)
    np.testing.assert_allclose(result, expected, 0, 1e-6 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("kind", "dtype", "options", "message"),
    [
        ("DEPTHWISE_CONV_2D", "uint8", {}, "does not run uint8 weights"),
        ("TRANSPOSE_CONV", "uint8", {}, "does not run uint8 weights"),
        ("BATCH_MATMUL", "uint8", {}, "does not run uint8 weights"),
        ("CONV_2D", "uint8", {"scale": CHANNELS}, "does not run uint8 weights"),
        ("FULLY_CONNECTED", "uint8", {"zero": 128}, "zero point that is not 0"),
        ("EMBEDDING_LOOKUP", "int8", {"zero": 5}, "zero point that is not 0"),
        ("DEPTHWISE_CONV_2D", "int8", {"zero": 5, "inputs": "int8"}, "zero point that is not 0"),
        ("TRANSPOSE_CONV", "int8", {"zero": 5, "inputs": "int8"}, "zero point that is not 0"),
        ("FULLY_CONNECTED", "uint8", {"inputs": "int8"}, "one of the two throughout"),
        ("TRANSPOSE_CONV", "int8", {"scale": CHANNELS, "axis": 3}, "quantized_dimension 3"),
        (
            "FULLY_CONNECTED",
            "int8",
            {"scale": CHANNELS, "axis": 1, "inputs": "int8"},
            "quantized_dimension 1",
        ),
    ],
)
def test_weights_that_litert_would_reject_or_misread_are_refused(kind, dtype, options, message):
    with pytest.raises(TilewrightError, match=message):
        import_tflite(layer(kind, dtype, **options)[0], "model")
