"""The parts that decoders are made of, on top of the graph builder.

Weights are inputs of the graph, so that making it reads none. Their names say what to read.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.language.settings import Rotary, Settings
from tilewright.compiler.ops.decoder import RotatePairs, UpdateRows
from tilewright.compiler.ops.elementwise import Binary, Unary, Where
from tilewright.compiler.ops.movement import Gather, Reshape, Slice, Transpose
from tilewright.compiler.ops.nn import LayerNorm, MatMul, Softmax

CACHE = "/cache/"
"""In the name of each node that reads or writes the cache."""

_ACTIVATIONS = {"swish": "silu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}


class Weight(NamedTuple):
    """One of the equal `parts` of a checkpoint's tensor, along its first axis once `transposed`."""

    tensor: str
    transposed: bool = False
    part: int = 0
    parts: int = 1

    @classmethod
    def of(cls, value: Value) -> "Weight":
        return cls(*json.loads(value.name))


class Decoder:
    """Activations are [tokens, width]."""

    def __init__(self, name: str, settings: Settings, tokens: int, cache: int) -> None:
        self.settings, self._builder, self._cache = settings, GraphBuilder(name), cache
        self.tokens = self._builder.input("tokens", [tokens], "int32")
        self.positions = self._builder.input("positions", [tokens], "int32")
        self._weights: dict[Weight, Value] = {}
        self._repeated, self._is_last_layer = "", False
        columns = self._builder.constant(np.arange(cache, dtype=np.int32), "columns")
        limits = self._reshape(self.positions, tokens, 1)
        self._visible = self._builder.apply(Binary("less_equal"), columns, limits, name="visible")
        self._rotations: Value | None = None

    def layers(self, prefix: str) -> Iterator[str]:
        self._repeated = f"{prefix}."
        for number in range(self.settings.layers):
            self._is_last_layer = number == self.settings.layers - 1
            yield f"{prefix}.{number}"

    def embedding(self, name: str, indices: Value, count: int) -> Value:
        table = self._weight(Weight(f"{name}.weight"), count, self.settings.width)
        return self._builder.apply(Gather(), table, indices, name=name)

    def norm(self, name: str, x: Value, centred: bool) -> Value:
        parts = ("weight", "bias")[: 1 + centred]
        affine = (self._weight(Weight(f"{name}.{part}"), x.shape[-1]) for part in parts)
        op = LayerNorm(epsilon=self.settings.epsilon, centred=centred)
        return self._builder.apply(op, x, *affine, name=name)

    def dense(
        self,
        name: str,
        x: Value,
        width: int,
        bias: bool,
        transposed: bool = False,
        share: tuple[int, int] = (0, 1),
        part: str = "",
    ) -> Value:
        """Layers that are stored as one each take a `share` of it, and a `part` to their name."""
        inputs = [self._weight(Weight(f"{name}.weight", transposed, *share), width, x.shape[-1])]
        inputs += [self._weight(Weight(f"{name}.bias", False, *share), width)] if bias else []
        return self._builder.apply(MatMul(), x, *inputs, name=f"{name}.{part}".rstrip("."))

    def head(self, table: str, x: Value) -> Value:
        weights = self._weight(Weight(f"{table}.weight"), self.settings.vocabulary, x.shape[-1])
        return self._builder.apply(MatMul(), x, weights, name="lm_head")

    def add(self, name: str, a: Value, b: Value) -> Value:
        return self._builder.apply(Binary("add"), a, b, name=name)

    def multiply(self, name: str, a: Value, b: Value) -> Value:
        return self._builder.apply(Binary("multiply"), a, b, name=name)

    def activation(self, name: str, x: Value) -> Value:
        function = _ACTIVATIONS.get(self.settings.activation, self.settings.activation)
        return self._builder.apply(Unary(function), x, name=name)

    def still_needed(self, *values: Value) -> list[Value]:
        """Only the last token's logits are used, so after the last attention the other rows go."""
        rows = self.tokens.shape[0]
        if rows == 1 or not self._is_last_layer:
            return list(values)
        last_rows = ((Slice((rows - 1, 0), (1, x.shape[1])), x) for x in values)
        return [self._builder.apply(op, x, name="last_token") for op, x in last_rows]

    def attention(
        self, name: str, q: Value, k: Value, v: Value, scale: float, rotary: bool
    ) -> Value:
        """Causal. Heads are laid out as [cached heads, heads that share each, tokens, width]."""
        apply, (tokens, width) = self._builder.apply, q.shape
        if rotary:
            q, k = self._rotated(f"{name}/rotate_q", q), self._rotated(f"{name}/rotate_k", k)
        q, k, v = (self._heads(f"{name}/heads", each) for each in (q, k, v))
        keys, values = (
            self._cached(f"{name}{CACHE}keys", k),
            self._cached(f"{name}{CACHE}values", v),
        )
        scores = apply(MatMul(), q, keys, name=f"{name}{CACHE}scores")
        hidden = self._builder.constant(np.float32(-np.inf), "hidden")
        scores = apply(Where(), self._visible, scores, hidden, name=f"{name}/mask")
        shares = apply(Softmax(beta=scale), scores, name=f"{name}/softmax")
        values = apply(Transpose((0, 1, 3, 2)), values, name=f"{name}{CACHE}columns")
        mixed = apply(MatMul(), shares, values, name=f"{name}{CACHE}mix")
        return self._reshape(self._moved(f"{name}/tokens", mixed, (2, 0, 1, 3)), tokens, width)

    def finish(self, logits: Value) -> Graph:
        self._builder.output("logits", logits)
        return replace(self._builder.build(), repeated=self._repeated)

    def _weight(self, weight: Weight, *shape: int) -> Value:
        if weight not in self._weights:
            self._weights[weight] = self._builder.input(json.dumps(weight), shape, "float32")
        return self._weights[weight]

    def _reshape(self, x: Value, *shape: int) -> Value:
        return self._builder.apply(Reshape(shape), x)

    def _moved(self, name: str, x: Value, order: tuple[int, ...]) -> Value:
        """With one token, nothing moves."""
        if self.tokens.shape == (1,):
            return self._reshape(x, *(x.shape[axis] for axis in order))
        return self._builder.apply(Transpose(order), x, name=name)

    def _heads(self, name: str, x: Value) -> Value:
        own = self.settings
        split = self._reshape(x, x.shape[0], own.cached_heads, -1, own.head_width)
        return self._moved(name, split, (1, 2, 0, 3))

    def _cached(self, name: str, rows: Value) -> Value:
        heads, _, _, width = rows.shape
        empty = np.zeros((heads, 1, self._cache, width), np.float32)
        cache = self._builder.state(f"{name}/found", empty)
        updated = self._builder.apply(UpdateRows(2), cache, rows, self.positions, name=name)
        self._builder.update(cache, updated)
        return updated

    def _rotated(self, name: str, x: Value) -> Value:
        """Each element of a head's first half pairs with one of its second."""
        if self._rotations is None:
            table = self._builder.constant(_rotations(self.settings, self._cache), "rotations")
            self._rotations = self._builder.apply(Gather(), table, self.positions, name="rotary")
        pairs = self._reshape(x, x.shape[0], -1, 2, self.settings.head_width // 2)
        return self._builder.apply(RotatePairs(), pairs, self._rotations, name=name)


def _rotations(settings: Settings, count: int) -> NDArray[np.float32]:
    """A matrix for each position and frequency, as [count, 1, 2, 2, half a head]."""
    rotary, width = settings.rotary or Rotary.model_validate({}), settings.head_width
    frequencies = (rotary.rope_theta or settings.rope_theta) ** -(np.arange(0, width, 2) / width)
    kept = np.full_like(frequencies, rotary.kind == "default")
    if rotary.kind == "llama3":  # Only waves that are long beside the original context stretch.
        turns = rotary.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = np.interp(turns, [rotary.low_freq_factor, rotary.high_freq_factor], [0, 1])
    angles = np.outer(np.arange(count), frequencies * (kept + (1 - kept) / rotary.factor))
    cos, sin = np.cos(angles), np.sin(angles)
    return np.array([[cos, -sin], [sin, cos]], np.float32).transpose(2, 0, 1, 3)[:, None]
