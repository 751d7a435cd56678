"""QONNX's quantisers, against their definitions in NumPy."""

import numpy as np
import pytest
from onnx import helper

import tilewright as tw
from support.graphs import evaluate_graph
from support.onnx_models import assert_close, floats, make_model, node, oracle, saved
from support.shared import shared
from tilewright.compiler.frontends.onnx import import_onnx

QONNX = "qonnx.custom_op.general"
ROUNDINGS = {
    "ROUND": np.rint,
    "half_even": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "UP": lambda x: np.where(x < 0, np.floor(x), np.ceil(x)),
    "DOWN": np.trunc,
    "HALF_UP": lambda x: np.where(x < 0, np.ceil(x - 0.5), np.floor(x + 0.5)),
    "HALF_DOWN": lambda x: np.where(x < 0, np.floor(x + 0.5), np.ceil(x - 0.5)),
}
TIES = np.arange(-600, 600, dtype=np.float32).reshape(4, -1) / 4


def quant(x, scale, zero, bits, signed=1, narrow=0, rounding_mode="ROUND"):
    scale, zero = np.float32(scale), np.float32(zero)
    steps, half = x / scale + zero, 2.0 ** (bits - 1)
    if bits == 1 and signed:
        return (np.float32(np.where(steps < 0, -1, 1)) - zero) * scale
    low, high = (narrow - half, half - 1) if signed else (0, 2 * half - 1 - narrow)
    return (ROUNDINGS[rounding_mode](np.clip(steps, low, high)) - zero) * scale


class Net:
    """A model, and what each of its values is for the input."""

    def __init__(self, x, domain=QONNX, version=1):
        self.nodes, self.constants, self.values = [], {}, {"x": x}
        self.domain, self.version = domain, version

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.values[name] = self.constants[name] = np.asarray(array, np.float32)
        return name

    def custom(self, op_type, x, parameters, result, **attributes):
        inputs, name = " ".join([x, *map(self.constant, parameters)]), f"v{len(self.nodes)}"
        self.nodes.append(node(f"{self.domain}.{op_type}", inputs, name, **attributes))
        self.values[name] = result
        return name

    def quant(self, x, *parameters, op_type="Quant", **attributes):
        result = quant(self.values[x], *parameters, **attributes)
        return self.custom(op_type, x, parameters, result, **attributes)

    def op(self, op_type, *inputs, **attributes):
        name, feeds = f"v{len(self.nodes)}", {each: self.values[each] for each in inputs}
        self.nodes.append(node(op_type, " ".join(inputs), name, **attributes))
        (self.values[name],) = oracle(make_model(self.nodes[-1:], feeds, {}, [name])).run(
            None, feeds
        )
        return name

    def saved(self, output, folder):
        model = make_model(self.nodes, {"x": self.values["x"]}, self.constants, [output])
        model.opset_import.append(helper.make_opsetid(self.domain, self.version))
        return saved(model, folder)

    def check(self, output, folder):
        (result,) = evaluate_graph(import_onnx(self.saved(output, folder)), self.values["x"])
        np.testing.assert_array_equal(result, self.values[output], strict=True)

    def run(self, output, folder, **options):
        run = tw.compile(self.saved(output, folder), **options).run(self.values["x"])
        return *run.outputs.values(), run.report


def check_as_input_and_as_weights(folder, *parameters, **attributes):
    for is_weights in False, True:
        net = Net(TIES)
        source = net.constant(TIES) if is_weights else "x"
        net.check(net.quant(source, *parameters, **attributes), folder)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("zero", [0, 3, -2, 0.5])
def test_each_rounding_mode_breaks_ties_its_own_way(mode, zero, tmp_path):
    check_as_input_and_as_weights(tmp_path, 0.5, zero, 6, rounding_mode=mode)


@pytest.mark.parametrize("bits", [1, 2, 7, 8, 9, 16, 32])
@pytest.mark.parametrize(("signed", "narrow"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_each_width_clips_to_its_range(bits, signed, narrow, tmp_path):
    scale = 0.3 if bits <= 9 else 0.001
    check_as_input_and_as_weights(tmp_path, scale, 0, bits, signed=signed, narrow=narrow)


def test_scales_and_zero_points_may_be_per_channel(tmp_path):
    scales, zeros = [[0.5], [0.3], [1], [2]], [[0], [200], [7], [128]]
    check_as_input_and_as_weights(tmp_path, scales, zeros, 8, signed=0)


@pytest.mark.parametrize("domain", [QONNX, "finn.custom_op.general", "onnx.brevitas"])
def test_every_name_of_the_domain_has_every_quantiser(domain, tmp_path):
    net = Net(TIES, domain, version=2)
    net.check(net.quant("x", 2, 0, 4, op_type="IntQuant"), tmp_path)
    net.check(net.custom("BipolarQuant", "x", [0.25], quant(TIES, 0.25, 0, 1)), tmp_path)


def test_both_versions_of_trunc_drop_low_bits(tmp_path):
    net, steps = Net(TIES), np.rint(TIES * 2 + 8)
    net.check(net.custom("Trunc", "x", [0.5, 8, 10, 8], (np.floor(steps / 4) - 8) / 2), tmp_path)
    result = (np.ceil(np.clip(steps / 4, 0, 15)) - 2) * 2
    options = {"signed": 0, "rounding_mode": "CEIL"}
    net.check(net.custom("Trunc", "x", [0.5, 8, 10, 2, 4], result, **options), tmp_path)


@pytest.mark.parametrize(
    ("parameters", "attributes", "message"),
    [
        ((0, 0, 4), {}, "must be positive"),
        ((1, np.nan, 4), {}, "must hold finite numbers"),
        ((1, 0, 2.5), {}, "one whole number from 1"),
        ((1, 0, [[2], [3], [4], [4]]), {}, "one whole number from 1"),
        ((1, 0, 4), {"rounding_mode": "STOCHASTIC"}, "must be one of ROUND"),
    ],
)
def test_a_grid_that_makes_no_sense_is_refused(parameters, attributes, message, tmp_path):
    net = Net(TIES)
    with pytest.raises(tw.TilewrightError, match=message):
        net.check(net.custom("Quant", "x", parameters, None, **attributes), tmp_path)


def classifier(bits, has_float_bias=False, **activation):
    """As Brevitas exports one. Its scales are powers of two, so float32 is exact, ties and all."""
    net, step = Net(floats(1, 8, 8, 8)), 2.0 ** (2 - bits)
    scales = np.float32([0.5, 1] * 8) * step / 4
    kernel = net.quant(net.constant(floats(16, 8, 3, 3) / 6), scales[:, None, None, None], 0, bits)
    bias = net.constant(floats(16))
    bias = bias if has_float_bias else net.quant(bias, scales * step, 0, 32)
    y = net.op("Conv", net.quant("x", step, 0, bits), kernel, bias, pads=[1, 1, 1, 1])
    y = net.quant(net.op("Relu", y), step, 0, bits, signed=0, **activation)
    y = net.op("Flatten", net.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2]))
    matrix = net.quant(net.constant(floats(10, 256)), step, 0, bits, narrow=1)
    return net, net.op("Gemm", y, matrix, transB=1)


@pytest.mark.parametrize(
    ("bits", "options", "launches"),
    [
        (8, {}, 1),
        (4, {}, 1),
        (2, {"rounding_mode": "HALF_UP"}, 1),
        (1, {}, 1),
        (4, {"rounding_mode": "FLOOR"}, 2),
        (3, {"has_float_bias": True}, 2),
    ],
)
def test_layers_between_quantisers_run_on_the_accelerator(bits, options, launches, tmp_path):
    net, y = classifier(bits, **options)
    result, report = net.run(y, tmp_path)
    np.testing.assert_array_equal(result, net.values[y], strict=True)
    assert (report.launches, report.macs) == (launches, 64 * 16 * 72 + 10 * 256)


def dense(rows, bits, has_input_quantiser=True):
    net, weights = Net(floats(rows, 512)), floats(512, 256)
    x = net.quant("x", 1 / 32, 0, 8) if has_input_quantiser else "x"
    matrix = net.quant(net.constant(weights), np.abs(weights).mean(0) * 2.0 ** (2 - bits), 0, bits)
    return net, net.op("MatMul", x, matrix)


@pytest.mark.parametrize("rows", [1, 64], ids=["waits for weights", "hides them"])
def test_low_bit_weights_load_in_as_many_bits_down_to_four(rows, tmp_path):
    def report_of(bits):
        net, y = dense(rows, bits)
        result, report = net.run(y, tmp_path)
        assert_close([result], [net.values[y]], 1e-5)
        return report

    whole, weight_count = report_of(8), 512 * 256
    for bits in 2, 4, 6:
        report = report_of(bits)
        saved_bits = 8 * (whole.dram_read_bytes - report.dram_read_bytes) / weight_count
        assert saved_bits == pytest.approx(8 - max(bits, 4), abs=0.3)
        assert report.total_cycles <= whole.total_cycles


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_quantize_keeps_the_grid_of_low_bit_weights(bits, tmp_path):
    net, y = dense(1, bits, has_input_quantiser=False)
    result, report = net.run(y, tmp_path, quantize=net.values["x"])
    assert_close([result], [net.values[y]], 0.02)
    assert report.macs == 512 * 256 and report.dram_read_bytes < 0.55 * 512 * 256


def test_a_file_with_quant_gives_its_expected_outputs():
    folder = shared("cases/qonnx_quant")
    run = tw.compile(folder / "model.onnx").run(np.load(folder / "input.npy"))
    with np.load(folder / "expected.npz") as expected:
        assert_close(list(run.outputs.values()), list(expected.values()), 1e-6)
