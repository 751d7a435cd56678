"""Running a float decoder on some text, a node at a time, to find the numbers of its integer form.

Each layer's weights are read, rounded and let go in turn. Later layers see the results of the
rounded ones, so that they are rounded for the inputs that they will get.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.language.numbers import Numbers, is_dense, is_stored, weight_bits
from tilewright.compiler.language.rounding import Matrix, Rounder
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.ops.decoder import RotatePairs, UpdateRows
from tilewright.compiler.ops.elementwise import Binary, Unary, Where
from tilewright.compiler.ops.movement import Gather, Reshape, Slice, Transpose
from tilewright.compiler.ops.nn import LayerNorm, MatMul, Softmax
from tilewright.compiler.ops.wide import GAIN_BITS
from tilewright.compiler.target import Progress

Read = Callable[[Value], Matrix]
"""The contents of one of the graph's weights."""

_USUAL_ROWS = 0.95
"""Rows with more energy than this share of them count as if they had no more. Otherwise each text's
first token would outweigh all the rest."""
_LEAST_GAIN = 1 / 128
"""Beside the greatest. Such a gain still has 8 bits."""
_SHARE_POINTS = np.linspace(-12, 12, 4096, dtype=np.float32)


def calibrate(
    graph: Graph, read: Read, texts: NDArray[np.int32], weights: str, progress: Progress | None
) -> Numbers:
    """Each of the `texts` fills the graph's cache. `weights` is "int8" or "int4"."""
    run, readers = _Run(graph, read, weights), graph.consumers()
    tokens, positions = (port.value for port in graph.arguments[:2])
    run.arrays |= {tokens: list(texts), positions: [np.arange(texts.shape[1])] * len(texts)}
    for done, node in enumerate(graph.nodes):
        if progress:
            progress("Quantising", done, len(graph.nodes))
        with np.errstate(all="ignore"):
            run.visit(node, readers)
        for value in node.inputs:
            if readers[value][-1] is node:
                run.arrays.pop(value, None)
    return run.numbers


class _Run:
    def __init__(self, graph: Graph, read: Read, weights: str) -> None:
        self.numbers: Numbers = {}
        self.arrays: dict[Value, list[NDArray[Any]]] = {}
        """One for each text."""
        self._read, self._bits = read, weight_bits(graph, weights)
        self._norms: dict[Value, Node] = {}
        """Their gains and biases are left to the layers that read them."""
        self._rounded: dict[Node, tuple[Matrix, Matrix]] = {}

    def visit(self, node: Node, readers: dict[Value, list[Node]]) -> None:
        if is_dense(node):
            if node not in self._rounded:
                self._round(node.inputs[0], list(filter(is_dense, readers[node.inputs[0]])))
            weights, bias = self._rounded.pop(node)
            rows = self.arrays[node.inputs[0]]
            if not readers[node.output]:  # Only the size of the logits matters.
                rows = [each[:: max(len(each) // 8, 1)] for each in rows]
            results = [each @ weights.T + bias for each in rows]
        elif isinstance(node.op, Gather) and is_stored(node.inputs[0]):
            results = self._look_up(node)
        elif isinstance(node.op, UpdateRows):
            results = self.arrays[node.inputs[1]]
            self.numbers[f"{node.name}:peaks"] = np.abs(results).max(axis=(0, 3))[:, :, None]
        else:
            if isinstance(node.op, LayerNorm):
                self._norms[node.output] = node
            count = len(next(iter(self.arrays.values())))
            given = [self.arrays.get(value, [value.data] * count) for value in node.inputs]
            results = [_result(node, *arrays) for arrays in zip(*given, strict=True)]
        self.arrays[node.output] = results
        if isinstance(node.op, Gather | MatMul | Binary | RotatePairs):
            peak = np.max([np.abs(each).max() for each in results])
            if not np.isfinite(peak):
                raise TilewrightError(f"'{node.name}' gives values that are not finite")
            self.numbers[f"{node.name}:peak"] = np.array(peak, np.float32)

    def _look_up(self, node: Node) -> list[Matrix]:
        table = self._read(node.inputs[0])
        step = np.float32(max(table.max(), -table.min(), 1e-20) / np.iinfo(np.int16).max)
        stored = np.empty(table.shape, np.int16)
        for row, values in zip(stored, table, strict=True):
            row[...] = np.rint(values / step)
        self.numbers |= {f"{node.name}:table": stored, f"{node.name}:step": np.array(step)}
        return [table[indices] for indices in self.arrays[node.inputs[1]]]

    def _round(self, source: Value, layers: Sequence[Node]) -> None:
        """All the layers that read one value, which share its gains."""
        rows = np.concatenate(self.arrays[source])
        sizes = np.sqrt(np.square(rows).mean(axis=1, keepdims=True))
        rows /= np.maximum(sizes, np.quantile(sizes, _USUAL_ROWS) + 1e-20)
        moments = rows.T @ rows
        matrices, biases = zip(*map(self._with_norm, layers), strict=True)
        energies = sum(np.einsum("ck,ck->k", each, each) for each in matrices)
        stored_gains = _gains(np.diag(moments), np.asarray(energies))
        self.numbers[f"{layers[0].name}:gains"] = stored_gains
        gains = stored_gains / np.float32(1 << GAIN_BITS)
        rounder = Rounder(moments * gains * gains[:, None])
        for node, matrix, bias in zip(layers, matrices, biases, strict=True):
            matrix /= gains
            steps, scales, groups = rounder.round(matrix, self._bits[node])
            self.numbers |= {f"{node.name}:weights": steps, f"{node.name}:scales": scales}
            if bias.any():
                self.numbers[f"{node.name}:bias"] = bias
            np.multiply(steps, scales[:, None], out=matrix)
            matrix *= gains
            if groups is not None:
                self.numbers[f"{node.name}:groups"] = groups
                matrix *= np.repeat(groups, matrix.shape[1] // groups.shape[1], axis=1)
            self._rounded[node] = matrix, bias

    def _with_norm(self, layer: Node) -> tuple[Matrix, Matrix]:
        """Its weights and its bias, with those of any norm before it taken in."""
        weights, *biases = map(self._read, layer.inputs[1:])
        bias = biases[0] if biases else np.zeros(len(weights), np.float32)
        if norm := self._norms.get(layer.inputs[0]):
            gain, *offsets = map(self._read, norm.inputs[1:])
            bias = bias + weights @ offsets[0] if offsets else bias
            weights *= gain
        return weights, bias


def _gains(inputs: Matrix, weights: Matrix) -> NDArray[np.int16]:
    """From the energy of each column on both sides. With these, the two share its size equally, as
    in SmoothQuant (Xiao and others, 2023)."""
    floored = [each + 1e-3 * each.mean() + 1e-20 for each in (inputs, weights)]
    gains = (floored[1] / floored[0]) ** 0.25
    gains = np.maximum(gains / gains.max(), _LEAST_GAIN)
    return np.asarray(np.rint(gains * np.iinfo(np.int16).max), np.int16)


def shares_of(op: Unary, points: Matrix) -> Matrix:
    """Of an activation that is `x * share(x)`. No point may be 0."""
    node = Node.apply("shares", op, [Value("x", points.shape, "float32")])
    return np.asarray(evaluate(node.kernel(), [points])[0] / points)


def _result(node: Node, x: NDArray[Any], *others: Any) -> Any:
    """NumPy's own routines are many times faster than evaluating an operator's expression."""
    match node.op:
        case Reshape():
            return x.reshape(node.output.shape)
        case Transpose(permutation):
            return x.transpose(permutation)
        case Slice():  # What follows is rounded for every token's rows, not only the last's.
            return x
        case Gather():
            return x[others[0]]
        case MatMul():
            return x @ others[0].swapaxes(-1, -2)
        case Binary(function):
            return getattr(np, function)(x, others[0])
        case Where():
            return np.where(x, *others)
        case Unary():
            shares = shares_of(node.op, _SHARE_POINTS)
            nearest = (x - _SHARE_POINTS[0]) / (_SHARE_POINTS[1] - _SHARE_POINTS[0]) + 0.5
            return x * shares.take(nearest.astype(np.int32), mode="clip")
        case RotatePairs():
            return x[..., :1, :] * others[0][..., 0, :] + x[..., 1:, :] * others[0][..., 1, :]
        case Softmax(beta=beta):
            powers = np.exp(np.maximum(beta * (x - x.max(axis=-1, keepdims=True)), -40))
            return powers / powers.sum(axis=-1, keepdims=True)
        case LayerNorm(epsilon=epsilon, centred=centred):
            x = x - x.mean(axis=-1, keepdims=True) if centred else x
            return x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + epsilon)
    raise TilewrightError(f"a decoder cannot have the operator {node.op.name}")
