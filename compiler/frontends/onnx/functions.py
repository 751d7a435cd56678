"""Operators that are imported as the standard defines them: by a body of simpler ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Value

EXPANDED = frozenset(
    {
        "Attention",
        "BlackmanWindow",
        "CenterCropPad",
        "HammingWindow",
        "HannWindow",
        "MeanVarianceNormalization",
        "RMSNormalization",
        "RotaryEmbedding",
    }
)


def function_body(
    node: onnx.NodeProto, inputs: Sequence[Value | None], opset: int
) -> onnx.FunctionProto:
    """The body for these inputs, with the node's attributes filled in."""
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    body = onnx.FunctionProto()
    if schema.has_context_dependent_function:
        types = [_type_of(value).SerializeToString() for value in inputs]
        body.ParseFromString(schema.get_context_dependent_function(node.SerializeToString(), types))
    elif schema.has_function:
        body = schema.function_body
    if not body.node:
        raise TilewrightError("the standard does not define it for these inputs and attributes")
    given = {name: each.default_value for name, each in schema.attributes.items()}
    given |= {attribute.name: attribute for attribute in node.attribute}
    for inner in body.node:
        for attribute in list(inner.attribute):
            if reference := attribute.ref_attr_name:
                name = attribute.name
                attribute.CopyFrom(given[reference])
                attribute.name = name
                if not attribute.type:
                    inner.attribute.remove(attribute)
    return body


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    return helper.make_tensor_type_proto(code, value.shape)
