"""Quantising models with recurrent cells, and models with state."""

import numpy as np
import pytest

import tilewright as tw
from support.onnx_models import floats, make_model, node, oracle, saved
from tilewright import graph as g

HIDDEN, WIDTH = 16, 8


def relative_error(actual, expected):
    return np.sqrt(np.square(actual - expected).mean() / np.square(expected).mean())


def host_operators(report):
    return {op for layer in report.layers if layer.device == "host" for op in layer.ops}


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_cell_runs_on_the_accelerator_gates_included(kind, gates, steps, tmp_path):
    """As in trained cells, the sums range far beyond where the gates turn."""
    constants = {"w": floats(1, gates * HIDDEN, WIDTH), "r": floats(1, gates * HIDDEN, HIDDEN) / 4}
    constants["b"] = floats(1, 2 * gates * HIDDEN)
    constants["b"][0, ::7] *= 30
    nodes = [node(kind, "x w r b _ h", "_ y", hidden_size=HIDDEN)]
    model = make_model(nodes, {"x": [steps, 1, WIDTH], "h": [1, 1, HIDDEN]}, constants)
    samples = {"x": floats(40, steps, 1, WIDTH), "h": np.tanh(floats(40, 1, 1, HIDDEN))}
    result = tw.compile(saved(model, tmp_path), quantize=samples).run(samples)
    runs = ({"x": x, "h": h} for x, h in zip(*samples.values(), strict=True))
    expected = np.concatenate([oracle(model).run(None, each)[0] for each in runs])
    assert relative_error(result.outputs["y"], expected) < 0.03
    assert host_operators(result.report) <= {"quantize", "dequantize", "reshape"}
    assert result.report.launches == 1


FIRST, SECOND = floats(HIDDEN, WIDTH) / 3, floats(4, 3 * HIDDEN) / 3


def streaming():
    """A dense layer, and another over its last three results."""
    builder = g.GraphBuilder("streaming")
    x, past = (
        builder.input("x", (1, WIDTH), "float32"),
        builder.state("past", floats(1, 2 * HIDDEN)),
    )
    frame = builder.apply(g.op("matmul"), x, builder.constant(FIRST))
    window = builder.apply(g.op("concatenate", axis=1), past, frame)
    builder.update(past, builder.apply(g.op("slice", start=(0, HIDDEN), size=past.shape), window))
    builder.output("y", builder.apply(g.op("matmul"), window, builder.constant(SECOND)))
    return builder.build()


def test_calibration_takes_samples_as_steps_and_the_state_becomes_integers():
    x = floats(50, WIDTH)
    frames = np.concatenate([floats(1, 2 * HIDDEN).reshape(2, HIDDEN), x @ FIRST.T])
    expected = np.hstack([frames[:-2], frames[1:-1], frames[2:]]) @ SECOND.T
    module = tw.compile(streaming(), quantize=x)
    result = module.run(x)
    assert relative_error(result.outputs["y"], expected) < 0.02
    assert module.quantization_errors[-1].relative_error < 0.02
    assert [port.value.dtype for port, _ in module.source.graph.state] == ["int8"]
    on_chip = {op for layer in result.report.layers if layer.device == "accel" for op in layer.ops}
    assert on_chip <= {"quantized_matmul", "concatenate", "slice", "copy"}, "it is rounded once"
