"""Every field of onnx.proto, and every part of every supported operator, is accounted for."""

import inspect
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from support.handlers import unread_parameters
from support.onnx_models import assert_matches_oracle, floats, make_model, node, saved
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import HANDLERS, import_onnx, windows
from tilewright.compiler.frontends.onnx.opsets import NEWEST_OPSET, OLDEST_OPSET, QONNX_DOMAINS

READ = {
    "ModelProto": "ir_version opset_import graph functions",
    "OperatorSetIdProto": "domain version",
    "GraphProto": "node initializer sparse_initializer input output",
    "NodeProto": "input output name op_type domain overload attribute",
    "AttributeProto": "name ref_attr_name type f i s t g sparse_tensor floats ints strings",
    "FunctionProto": "name domain overload input output attribute_proto node opset_import",
    "TensorProto": "name dims data_type raw_data float_data int32_data int64_data double_data "
    "data_location external_data",
    "SparseTensorProto": "values indices dims",
    "StringStringEntryProto": "key value",
    "ValueInfoProto": "name type",
    "TypeProto": "tensor_type",
    "Tensor": "elem_type shape",
    "TensorShapeProto": "dim",
    "Dimension": "dim_value dim_param",
}
REFUSED = {
    "TensorProto": "segment string_data uint64_data",  # the last two by their data_type
    "TypeProto": "sequence_type map_type optional_type sparse_tensor_type opaque_type",
    # No supported operator has an attribute of these types.
    "AttributeProto": "tp tensors graphs sparse_tensors type_protos",
}
WITHOUT_EFFECT = {
    "ModelProto": "producer_name producer_version domain model_version training_info configuration",
    "GraphProto": "name value_info quantization_annotation",
    "NodeProto": "device_configurations",
    "FunctionProto": "attribute value_info",
    "TypeProto": "denotation",
    "Dimension": "denotation",
}
COMMENTS = {"doc_string", "metadata_props"}


def test_every_field_is_read_or_refused_or_has_no_effect():
    pending, seen = [onnx.ModelProto.DESCRIPTOR], set()
    while pending:
        message = pending.pop()
        seen.add(message.name)
        read, *others = (t.get(message.name, "").split() for t in (READ, REFUSED, WITHOUT_EFFECT))
        assert set(message.fields_by_name) <= COMMENTS.union(read, *others), message.name
        inner = (message.fields_by_name[name].message_type for name in read)
        pending += [each for each in inner if each and each.name not in seen]
    assert seen == set(READ)


UNREAD = {
    "saturate": "it is for 8-bit floats, which are refused",
    "round_mode": "it is for 8-bit floats, which are refused",
    "stash_type": "sums are in the input's type, and 16-bit floats are widened",
    "DequantizeLinear.output_dtype": "16-bit floats are widened",
    "MaxPool.storage_order": "it is for the Indices output, which is refused",
    "BatchNormalization.momentum": "it is for training",
    "BatchNormalization.spatial": "the statistics' shape says the same",
    "Dropout.ratio": "it is for training",
    "Dropout.given_ratio": "it is for training",
    "Dropout.seed": "it is for training",
    "hidden_size": "the weights' shape says the same",
    "Resize.extrapolation_value": "it is for cropping, which is refused",
    "TopK.sorted": "a sorted result is also an unsorted one",
}
UNKNOWN_TO_HANDLERS = {
    "clip",
    "activation_alpha",
    "activation_beta",
    "value_string",
    "value_strings",
}
"""These are refused, as any attribute that a handler does not name is."""
PASSED_ON = {
    "ConvTranspose": [windows.transposed_window, windows.stated_window],
    "QLinearConv": [HANDLERS["Conv"], windows.convolution_window, windows.stated_window],
    "Conv": [windows.convolution_window, windows.stated_window],
    "ConvInteger": [windows.convolution_window, windows.stated_window],
    "MaxPool": [windows.pool_window, windows.stated_window],
    "AveragePool": [windows.pool_window, windows.stated_window],
}


def versions_of(kind):
    known = range(OLDEST_OPSET, min(NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1)
    schemas = [onnx.defs.get_schema(kind, opset) for opset in known if onnx.defs.has(kind, opset)]
    return {schema.since_version: schema for schema in schemas}.values()


def attributes_of(*functions):
    parameters = (p for f in functions for p in inspect.signature(f).parameters.values())
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_every_attribute_and_input_of_every_version_has_its_place():
    for kind in (kind for kind in HANDLERS if "." not in kind):
        defaults = attributes_of(HANDLERS[kind], *PASSED_ON.get(kind, ()))
        for schema in versions_of(kind):
            assert set(schema.attributes) <= {*defaults, *UNKNOWN_TO_HANDLERS}, kind
            inspect.signature(HANDLERS[kind]).bind_partial("emit", *schema.inputs)
            for name, attribute in schema.attributes.items():
                # A default of None is worked out by the handler.
                if attribute.default_value.type and defaults[name] is not None:
                    wanted = helper.get_attribute_value(attribute.default_value)
                    wanted = wanted.decode() if isinstance(wanted, bytes) else pytest.approx(wanted)
                    assert defaults[name] == wanted, (kind, name)


def test_onnxruntimes_own_operators_have_no_attribute_that_is_not_named():
    checked = set()
    for schema in get_all_operator_schema():
        if handler := HANDLERS.get(kind := f"{schema.domain}.{schema.name}"):
            layers = (
                [f for f in handler.args if callable(f)] if isinstance(handler, partial) else []
            )
            named = {name for f in (handler, *layers) for name in inspect.signature(f).parameters}
            if "window" in named:
                named |= {*attributes_of(*PASSED_ON["AveragePool"])}
            assert set(schema.attributes) <= named | {"channels_last"}, kind
            checked.add(kind)
    others = {kind for kind in HANDLERS if "." in kind}
    assert checked == {kind for kind in others if not kind.startswith(QONNX_DOMAINS)}


def test_what_a_handler_takes_and_does_not_read_cannot_change_the_result():
    for kind, handler in HANDLERS.items():
        for name in unread_parameters(handler) - {"emit"}:
            assert name in UNREAD or f"{kind.rpartition('.')[2]}.{name}" in UNREAD, (kind, name)


def adder(opset=17):
    return make_model([node("Add", "x w", "y")], {"x": (2, 3)}, {"w": floats(2, 3)}, opset=opset)


def sparse(indices):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return helper.make_sparse_tensor(
        values, numpy_helper.from_array(np.int64(indices), "i"), [2, 3]
    )


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["positions", "coordinates"])
def test_sparse_tensors_are_read(indices, tmp_path):
    stored, constant = adder(), adder()
    del stored.graph.initializer[:], constant.graph.initializer[:]
    stored.graph.sparse_initializer.append(sparse(indices))
    constant.graph.node.insert(0, node("Constant", "", "w", sparse_value=sparse(indices)))
    for model in stored, constant:
        assert_matches_oracle(model, tmp_path, x=floats(2, 3))


def test_the_standard_domains_long_name_is_read(tmp_path):
    model = make_model([node("ai.onnx.Softmax", "x", "y")], {"x": (2, 3, 4)}, opset=11)
    model.opset_import[0].domain = "ai.onnx"
    assert_matches_oracle(model, tmp_path, x=floats(2, 3, 4))


def with_sparse_index_outside(model):
    del model.graph.initializer[:]
    model.graph.sparse_initializer.append(sparse([1, 6]))


def with_wrong_length(model):
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin", length=8)
    model.graph.initializer[0].ClearField("raw_data")


def with_unknown_field(model):
    model.ir_version = onnx.IR_VERSION + 1
    model.graph.node[0].MergeFromString(b"\xf8\x07\x01")  # field 127 is 1


def with_newer_microsoft_opset(model):
    model.graph.node[0].CopyFrom(node("com.microsoft.Gelu", "x", "y"))
    model.opset_import[1].version = 2


CHANGES = {
    "'w' is one segment": lambda m: m.graph.initializer[0].segment.SetInParent(),
    "the indices of 'w' are damaged": with_sparse_index_outside,
    "its length is 8 bytes": with_wrong_length,
    "fields of IR version": with_unknown_field,
    "its form in opset 2": with_newer_microsoft_opset,
    "uses opset 999": lambda m: setattr(m.opset_import[0], "version", 999),
    "names no opset": lambda m: m.ClearField("opset_import"),
    "acme.Add at 'y'": lambda m: setattr(m.graph.node[0], "domain", "acme"),
    "Add:fast at 'y'": lambda m: setattr(m.graph.node[0], "overload", "fast"),
    "two nodes compute 'y'": lambda m: m.graph.node.append(node("Neg", "x", "y")),
    "only tensors": lambda m: m.graph.input[0].type.sequence_type.SetInParent(),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_field_that_is_not_followed_is_refused_when_it_is_set(cause, tmp_path):
    model = adder()
    CHANGES[cause](model)
    with pytest.raises(TilewrightError, match=cause):
        import_onnx(saved(model, tmp_path))


def test_a_newer_ir_version_with_nothing_new_is_read(tmp_path):
    model = adder()
    model.ir_version = onnx.IR_VERSION + 1
    assert import_onnx(saved(model, tmp_path)).outputs[0].value.shape == (2, 3)


def test_only_the_operators_that_a_newer_opset_changes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright.compiler.frontends.onnx.opsets.NEWEST_OPSET", 12)
    assert_matches_oracle(
        make_model([node("Sin", "x", "y")], {"x": (2,)}, opset=13), tmp_path, x=floats(2)
    )
    with pytest.raises(TilewrightError, match="Add at 'y': its form in opset 13"):
        import_onnx(saved(adder(opset=13), tmp_path))
