"""Giving the few huge hidden channels of a transformer's MLP a branch of their own.

They fire on a few tokens, with values a hundred times the others', and a grid that holds them
leaves the others a step or two. In a branch they have their own grids, and the two results are
added. The array does no more work, where int16 would double it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.quantize.calibration import Spread, is_dense
from tilewright.compiler.quantize.overrides import Overrides

_HARMFUL_NOISE = 0.2
"""Of the MLP's result, from rounding its hidden channels to one int8 grid."""
_BRANCH_WIDTH = 16
_LEAST_GAIN = 2
"""The branch must make the steps of the other channels this much finer."""


def split_outliers(graph: Graph, spreads: Mapping[Value, Spread], overrides: Overrides) -> Graph:
    """The same graph, if no MLP needs it."""
    if not any(isinstance(node.op, LayerNorm) for node in graph.nodes):
        return graph
    splits = {}
    for last in filter(is_dense, graph.nodes):
        if _input_noise(last, spreads) > _HARMFUL_NOISE:
            mlp, is_outlier = _mlp_ending_at(last, graph), _outliers(spreads[last.inputs[0]])
            if mlp and is_outlier is not None and not any(n.name in overrides for n in mlp):
                splits[last] = mlp, is_outlier
    if not splits:
        return graph
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        if node in splits:
            mlp, is_outlier = splits[node]
            usual = _branch(rewriter, mlp, ~is_outlier, is_main=True)
            huge = _branch(rewriter, mlp, is_outlier, is_main=False)
            total = rewriter.apply(Binary("add"), usual, huge, name=f"{node.name}/sum")
            rewriter.substitute(node.output, total)
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _input_noise(dense: Node, spreads: Mapping[Value, Spread]) -> float:
    """What rounding the input to int8 adds to the result, over the result's typical size."""
    source, result = spreads.get(dense.inputs[0]), spreads[dense.output]
    if source is None or not result.typical:
        return 0.0
    gain = math.sqrt(np.square(np.asarray(dense.inputs[1].data)).sum(axis=1).mean())
    return gain * (source.high - source.low) / 255 / math.sqrt(12) / result.typical


def _outliers(hidden: Spread) -> NDArray[np.bool] | None:
    if hidden.channels is None or hidden.channels.shape[1] <= _BRANCH_WIDTH:
        return None
    sizes = np.abs(hidden.channels).max(axis=0)
    is_outlier = np.zeros(len(sizes), bool)
    is_outlier[np.argsort(-sizes, kind="stable")[:_BRANCH_WIDTH]] = True
    return is_outlier if sizes[~is_outlier].max() * _LEAST_GAIN <= sizes.max() else None


def _mlp_ending_at(last: Node, graph: Graph) -> list[Node]:
    """The dense layers and the elementwise nodes that lead to it and to nothing else, in order."""
    inside, needed = [last], {last.inputs[0]}
    for node in reversed(graph.nodes):
        if node.output not in needed:
            continue
        needed.remove(node.output)
        inside.append(node)
        if not is_dense(node):
            operands = [value for value in node.inputs if value.data is None or value.data.size > 1]
            keeps_channels = all(v.shape[-1:] == node.output.shape[-1:] for v in operands)
            if not keeps_channels or not isinstance(node.op, Unary | Binary | Clip | Reshape):
                return []
            needed.update(operands)
    hidden = {node.output for node in inside[1:]}
    read_outside = [v for node in graph.nodes if node not in inside for v in node.inputs]
    read_outside += [port.value for port in graph.outputs]
    return inside[::-1] if not needed and hidden.isdisjoint(read_outside) else []


def _branch(rewriter: Rewriter, mlp: list[Node], chosen: NDArray[Any], is_main: bool) -> Value:
    """The MLP with only the chosen hidden channels. The main branch has its names and its bias."""
    copies: dict[Value, Value] = {}
    for node in mlp:
        op, inputs = node.op, [copies.get(v) or rewriter.current(v) for v in node.inputs]
        if node is mlp[-1]:
            weights = np.asarray(inputs[1].data)[:, chosen]
            inputs[1:] = [Value.constant(inputs[1].name, weights), *inputs[2:] * is_main]
        elif is_dense(node):
            inputs[1:] = (Value.constant(v.name, np.asarray(v.data)[chosen]) for v in inputs[1:])
        elif isinstance(op, Reshape):
            op = replace(op, shape=(*node.output.shape[:-1], int(chosen.sum())))
        name = node.name if is_main else f"{node.name}/outliers"
        copies[node.output] = rewriter.apply(op, *inputs, name=name)
    return copies[mlp[-1].output]
