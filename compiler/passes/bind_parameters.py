"""Turning inputs of a graph into constants, so that they can be folded and packed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.graph.rewriter import Rewriter


def bind_parameters(graph: Graph, parameters: Mapping[str, ArrayLike]) -> Graph:
    """The graph without the named inputs, which hold copies of these arrays instead."""
    inputs, rewriter = {port.name: port.value for port in graph.arguments}, Rewriter(graph)
    for name, given in parameters.items():
        if name not in inputs:
            raise TilewrightError(
                f"'{graph.name}' has no input '{name}'.{did_you_mean(name, inputs)}"
            )
        value, array = inputs[name], np.array(given)
        if (array.shape, str(array.dtype)) != (value.shape, value.dtype):
            raise TilewrightError(
                f"the parameter '{name}' must be {value.dtype}{list(value.shape)}, not "
                f"{array.dtype}{list(array.shape)}"
            )
        rewriter.substitute(value, Value.constant(name, array))
    for node in graph.nodes:
        rewriter.keep(node)
    remaining = tuple(port for port in graph.inputs if port.name not in parameters)
    return replace(rewriter.finish(), inputs=remaining)
