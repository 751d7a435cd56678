"""What to do about the parts of an ONNX model that were refused."""

import math
import shlex
from collections.abc import Mapping, Sequence

import onnx

from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value

_ONNXRUNTIME = (
    "onnxruntime's optimiser and quantiser write such operators. Use the model from before they "
    "ran; --quantize makes a float model int8."
)
FOR_CHOSEN_BOXES = (
    "Export the detector so that it ends with the boxes that NonMaxSuppression chooses, and do the "
    "rest in your own code."
)
_BY_KIND = {"com.microsoft.": _ONNXRUNTIME}
"""By the start of an operator's name, with its domain."""


def for_operator(kind: str) -> list[str]:
    return [advice for start, advice in _BY_KIND.items() if kind.startswith(start)]


def for_unknown_value(inputs: Sequence[Value]) -> list[str]:
    """For a value that must be known at compile time and depends on these inputs. One no longer
    than a shape may be a setting; a larger one is the model's data, which nobody can fix."""
    if any(math.prod(value.shape) > limits.MAX_RANK for value in inputs):
        return []
    return [
        f"If the input '{value.name}' is the same in every run, give its value with "
        f"--fix {shlex.quote(f'{value.name}=VALUE')}"
        for value in inputs
    ]


def for_cutting(graph: onnx.GraphProto, values: Mapping[str, Value | None]) -> list[str]:
    """How to keep the part of the file's graph that was imported, if that is most of it."""
    reached = [node for node in graph.node if any(name in values for name in node.output)]
    lost = [node for node in reached if not any(values.get(name) for name in node.output)]
    kept = len(reached) - len(lost)
    wanted = [name for node in lost for name in node.input] + [each.name for each in graph.output]
    computed = {name for node in graph.node for name in node.output}
    ends = [name for name in dict.fromkeys(wanted) if name in computed and _varies(values, name)]
    if not ends or kept <= len(lost):
        return []
    inputs = [each.name for each in graph.input if _varies(values, each.name)]
    return [
        f"To run the rest, {kept} of its {len(reached)} nodes, cut it "
        f"with onnx.utils.extract_model(MODEL, 'cut.onnx', {inputs}, {ends})"
    ]


def _varies(values: Mapping[str, Value | None], name: str) -> bool:
    value = values.get(name)
    return value is not None and value.data is None
