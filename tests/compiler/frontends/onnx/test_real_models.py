import numpy as np
import onnx
import pytest

import tilewright as tw
from support.graphs import labels
from support.onnx_models import assert_close, host_runner, int8_share, oracle, saved, unsaturating
from support.shared import model_file
from tilewright.compiler.frontends.onnx import import_onnx

QUANTISED = [
    "resnet8_qdq_onnx",
    pytest.param("shufflenet_qop_onnx", marks=pytest.mark.full),
    pytest.param("resnet18_qdq_onnx", marks=pytest.mark.full),
]


def samples(name):
    return np.load(model_file(name).parent / "input.npy")[:, None]


@pytest.mark.parametrize(
    "name", ["mnist_onnx", pytest.param("ultraface_onnx", marks=pytest.mark.full)]
)
def test_float_models_match_onnxruntime(name):
    graph = import_onnx(model_file(name))
    run, expected = host_runner(graph), np.load(model_file(name).parent / "expected.npz")
    actual = [np.concatenate(parts) for parts in zip(*map(run, samples(name)), strict=True)]
    assert_close(actual, [expected[port.name] for port in graph.outputs])
    assert labels(graph).count("transpose") <= 1


@pytest.mark.parametrize("name", ["resnet8_qdq_onnx", "shufflenet_qop_onnx", "resnet18_qdq_onnx"])
def test_quantised_models_are_int8_from_their_first_layer_to_their_last(name):
    graph = import_onnx(model_file(name))
    assert int8_share(graph) == 1
    assert labels(graph).count("quantize") == labels(graph).count("dequantize") == 1


@pytest.mark.parametrize("name", QUANTISED)
def test_the_accelerator_takes_the_macs_and_gives_the_hosts_integers(name):
    x = samples(name)[0]
    result = tw.compile(model_file(name)).run(x)
    assert result.report.macs >= 0.99 * sum(layer.macs for layer in result.report.layers)
    assert_close([*result.outputs.values()], host_runner(import_onnx(model_file(name)))(x), 1e-6)


@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_models_agree_with_onnxruntime_end_to_end(name):
    run = host_runner(import_onnx(model_file(name)))
    actual = np.concatenate([run(sample)[0] for sample in samples(name)])
    session = oracle(unsaturating(model_file(name)))
    feeds = [{session.get_inputs()[0].name: sample} for sample in samples(name)]
    expected = np.concatenate([session.run(None, feed)[0] for feed in feeds])
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", QUANTISED)
def test_each_quantised_layer_is_within_one_step_given_equal_inputs(name, tmp_path):
    """Every quantised tensor is cut: it is an output, and its readers get onnxruntime's value."""
    model = onnx.load(model_file(name))
    rounding = [n for n in model.graph.node if n.op_type.startswith(("QuantizeLinear", "QLinear"))]
    cuts = [node.output[0] for node in rounding]
    reference = unsaturating(model_file(name))
    for each in model, reference:
        each.graph.ClearField("output")
        each.graph.output.extend(onnx.ValueInfoProto(name=cut) for cut in cuts)
    session = oracle(reference)
    feeds = [{session.get_inputs()[0].name: sample} for sample in samples(name)[:4]]
    results = [session.run(cuts, feed) for feed in feeds]

    for node in model.graph.node:
        node.input[:] = [f"{each}/given" if each in cuts else each for each in node.input]
    for cut, array in zip(cuts, results[0], strict=True):
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        given = onnx.helper.make_tensor_value_info(f"{cut}/given", code, array.shape)
        model.graph.input.append(given)
    graph = import_onnx(saved(model, tmp_path))
    assert int8_share(graph) == 1
    run = host_runner(graph)
    for feed, expected in zip(feeds, results, strict=True):
        for cut, got, wanted in zip(cuts, run(*feed.values(), *expected), expected, strict=True):
            assert np.abs(got.astype(int) - wanted).max() <= 1, cut
