"""Inputs whose shape in the file is only a placeholder."""

import re
import shlex

import numpy as np
import pytest

from support import tflite_layers as layers
from support.graphs import evaluate_graph
from support.tflite_models import SAME, Model, packed, run_litert, run_resized, unpacked
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite import import_tflite


def agrees_when_resized(model, outputs):
    data, (sample,) = model.to_bytes(outputs), model.samples
    graph = import_tflite(data, "model", shapes={"t0": sample.shape})
    (result,), (expected,) = evaluate_graph(graph, sample), run_resized(data, [sample])
    np.testing.assert_array_equal(result, expected, strict=True)


def test_an_image_of_any_size_needs_a_shape_and_then_has_it():
    model = Model()
    y = layers.conv(model, model.input((2, 9, 12, 3), dynamic=(0, 1, 2)), 4, stride=(2, 2))
    with pytest.raises(TilewrightError, match=r"'t0' is \[\?, \?, \?, 3\]\. .* --shape"):
        import_tflite(model.to_bytes(y), "model")
    agrees_when_resized(model, y)


def test_the_example_in_the_message_works(cli, tmp_path):
    model = Model()
    x = model.input((1, 64, 64, 1), dynamic=(1, 2))
    # Not every size is a multiple of this block, so the example cannot be just any size.
    y = model.op("SPACE_TO_DEPTH", [x], model.like(x), "SpaceToDepth", blockSize=64)
    file = unpacked(model.to_bytes(y))
    file.subgraphs[0].tensors[0].name = "my image;0"
    path = tmp_path / "model.tflite"
    path.write_bytes(packed(file))
    status, _, error = cli("inspect", path)
    assert status == 2
    example = shlex.split(re.search("for example (.*)", error)[1])
    status, out, _ = cli("inspect", path, *example)
    assert status == 0 and "int8[1, 4, 4, 4096]" in out


def test_a_dynamic_first_dimension_is_1():
    model = Model()
    y = layers.dense(model, model.input((5, 8), dynamic=(0,)), 4)
    assert import_tflite(model.to_bytes(y), "model").inputs[0].value.shape == (1, 8)


def test_a_model_may_work_along_a_dynamic_first_dimension():
    model = Model()
    x = model.input((5, 8), dynamic=(0,))
    agrees_when_resized(model, model.op("MEAN", [x, [0]], model.like(x), "Reducer"))


def test_a_dynamic_first_dimension_is_not_taken_for_a_batch():
    model = Model()
    x = model.input((5, 8), dynamic=(0,))
    agrees_when_resized(model, model.op("RESHAPE", [x, [1, -1]], model.like(x)))


def test_a_dynamic_batch_is_batched_where_a_layer_is_written_for_one_sample():
    model = Model()
    x = model.input((5, 8), dynamic=(0,))
    data, (samples,) = model.to_bytes(model.op("RESHAPE", [x, [1, 2, 4]])), model.samples
    (result,) = evaluate_graph(import_tflite(data, "model", shapes={"t0": (5, 8)}), samples)
    np.testing.assert_array_equal(result, [run_litert(data, [s[None]])[0][0] for s in samples])


def test_an_input_of_unknown_rank_needs_a_shape_and_a_scalar_does_not():
    model = Model(dtype="float32")
    file = unpacked(model.to_bytes(model.op("ADD", [model.input(()), np.float32([1])])))
    source, constant, _ = file.subgraphs[0].tensors
    assert import_tflite(packed(file), "model").inputs[0].value.shape == ()
    constant.hasRank = True
    with pytest.raises(TilewrightError, match=r"'t0' is of unknown rank\. .* --shape"):
        import_tflite(packed(file), "model")
    graph = import_tflite(packed(file), "model", shapes={"t0": (2, 3)})
    assert graph.outputs[0].value.shape == (2, 3)
    source.hasRank = True
    assert import_tflite(packed(file), "model").inputs[0].value.shape == ()


def test_a_transposed_convolution_with_a_fixed_output_takes_no_other_size():
    model = Model()
    y = layers.transposed_conv(model, model.input((1, 4, 4, 3)), 2, (2, 2), (2, 2), SAME)
    with pytest.raises(TilewrightError, match=r"fixed at 8 by 8, .* input of 6 by 6"):
        import_tflite(model.to_bytes(y), "model", shapes={"t0": (1, 6, 6, 3)})
