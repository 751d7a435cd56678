"""What the campaign does with an ONNX file. `tflite_files` has the same functions."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import tilewright as tw
from support import onnx_models
from tilewright.compiler.frontends.onnx import import_onnx


def graph_of(model):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model)
        return import_onnx(Path(folder, "model.onnx"))


def input_names(model):
    return [each.name for each in onnx.load_from_string(model).graph.input]


def operators(model):
    return [node.op_type for node in onnx.load_from_string(model).graph.node]


def outputs(model):
    return [each.name for each in onnx.load_from_string(model).graph.output]


def results(model):
    """The quantised tensors, in the order that they are made. A layer is what lies between them."""
    quantized = []
    for node in onnx.load_from_string(model).graph.node:
        reads_one = not set(node.input).isdisjoint(quantized)
        if node.op_type == "QuantizeLinear" or (reads_one and node.op_type != "DequantizeLinear"):
            quantized += node.output
    return quantized


def oracle(model, samples):
    feeds = dict(zip(input_names(model), samples, strict=True))
    return onnx_models.oracle(onnx.load_from_string(model)).run(None, feeds)


def tensor_values(model, samples, tensors):
    return oracle(*cut(model, samples, tensors, {})) if tensors else []


def expected_outputs(model, samples, from_oracle):
    """Those of the default machine, once each of its layers has proved to be within a step of
    onnxruntime's on the same inputs. Whole models are not, since the steps add up."""
    names = list(dict.fromkeys([*results(model), *outputs(model)]))
    opened, given = cut(model, samples, names, {})
    inputs = dict(zip(input_names(opened), given, strict=True))
    values = tw.compile(graph_of(opened)).run(inputs).outputs
    for name in names:
        others = {other: values[other] for other in results(model) if other != name}
        (wanted,) = oracle(*cut(model, samples, [name], others))
        assert values[name].dtype == wanted.dtype, name
        if wanted.dtype == np.float32:
            onnx_models.assert_close([values[name]], [wanted])
        else:
            np.testing.assert_allclose(values[name], wanted.astype(int), 0, 1, err_msg=name)
    return [values[name] for name in outputs(model)]


def cut(model, samples, ends, new_inputs):
    """Only the operators between some inputs, old or new, and these ends; and its samples."""
    whole = onnx.load_from_string(model)
    needed, kept = set(ends), []
    for node in reversed(whole.graph.node):
        if needed.intersection(node.output) - new_inputs.keys():
            kept.insert(0, node)
            needed.update(node.input)
    given = dict(zip(input_names(model), samples, strict=True)) | new_inputs
    made = {name for node in kept for name in node.output}
    used = {name: array for name, array in given.items() if name in needed - made}
    part = onnx_models.make_model(kept, used, outputs=ends)
    part.graph.initializer.extend(each for each in whole.graph.initializer if each.name in needed)
    del part.opset_import[:]
    part.opset_import.extend(whole.opset_import)
    return part.SerializeToString(), list(used.values())
