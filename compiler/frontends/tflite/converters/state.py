"""Resource variables, and the subgraph that gives them their first values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.conversion import blank
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.frontends.tflite.model_file import SUBGRAPH_OPTIONS
from tilewright.compiler.frontends.tflite.variables import Resource
from tilewright.compiler.frontends.tflite.walk import call
from tilewright.compiler.graph.ir import Value


@converts("CALL_ONCE")
def _call_once(layer: Layer) -> list[Value]:
    layer.options_read.update(SUBGRAPH_OPTIONS[layer.kind])
    (graph,) = layer.source.subgraphs
    layer.conversion.run.variables.initialise(graph, lambda: call(graph, [], layer.conversion))
    return []


@converts("VAR_HANDLE")
def _handle(layer: Layer) -> Value:
    layer.options_read.update(("Container", "SharedName"))
    resource, known = Resource.of(layer.source), layer.conversion.run.variables.resources
    if resource not in known:
        known.append(resource)
    return layer.constant(np.int32(known.index(resource)))


def _resource(layer: Layer) -> Resource:
    if layer.tensor(0).dtype != "resource":
        raise TilewrightError(f"'{layer.tensor(0).name}' is no variable; export the model again")
    (position,) = layer.integers(0)
    return layer.conversion.run.variables.resources[position]


@converts("READ_VARIABLE")
def _read(layer: Layer) -> Value:
    resource = _resource(layer)

    def zeros() -> NDArray[Any]:
        layer.builder.note(f"The variable '{resource.name}' has no first value, so it starts at 0.")
        return blank(layer.output)

    return layer.conversion.run.variables.read(resource, zeros)


@converts("ASSIGN_VARIABLE")
def _assign(layer: Layer) -> list[Value]:
    layer.conversion.run.variables.write(_resource(layer), layer.input(1))
    return []
