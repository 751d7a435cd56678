"""Marking a float graph with the quantise and dequantise pairs that a QDQ model would have."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.elementwise import (
    Binary,
    Clip,
    Dequantize,
    DequantizeChannels,
    Quantize,
    Where,
)
from tilewright.compiler.ops.movement import Concatenate, Pad
from tilewright.compiler.ops.nn import AveragePool, Softmax
from tilewright.compiler.quantize.branches import channel_steps
from tilewright.compiler.quantize.calibration import HIDING_OFFSET, Spread
from tilewright.compiler.quantize.constants import int8_scales
from tilewright.compiler.quantize.equalize import is_equalizer, is_restorer
from tilewright.compiler.quantize.grids import Grid, carried_inputs
from tilewright.compiler.quantize.layers import channel_axis
from tilewright.compiler.quantize.overrides import Overrides
from tilewright.compiler.quantize.precision import (
    choose_precisions,
    has_one_divisor,
    is_layer,
    rounded_inputs,
)
from tilewright.compiler.quantize.resizing import are_one_blend
from tilewright.compiler.quantize.state import with_integer_state, with_one_range_for_state
from tilewright.compiler.quantize.widths import COARSE_LOGIT_STEP, choose_widths

_MASK_GRID = Grid.whole("int16", HIDING_OFFSET / np.iinfo(np.int16).min)
"""It comes from no calibration, which may mask nothing. Position biases fit it."""

_HIDING_GRID = Grid.whole("int8", 2 * COARSE_LOGIT_STEP)
"""For a mask that only hides. Its least value takes any int8 logit down to the least one."""


class Probe(NamedTuple):
    """Where a layer's result can be compared: after the activation that is fused with it."""

    layer: Node
    exact: Value
    approximate: Value
    result_dtype: str
    precision: str


def annotate(
    graph: Graph,
    spreads: Mapping[Value, Spread],
    overrides: Overrides,
    state_grids: Mapping[str, Grid] | None = None,
) -> tuple[Graph, list[Probe]]:
    """The annotated graph has one more output for each probe, after the model's own. By default,
    state is kept on the grid that its new value is made on."""
    annotator = _Annotator(graph, with_one_range_for_state(graph, spreads), overrides)
    for node in graph.nodes:
        annotator.visit(node)
    order = {node: index for index, node in enumerate(graph.nodes)}
    probes = sorted(annotator.probes, key=lambda probe: order[probe.layer])
    ports = [Port(probe.layer.name, probe.approximate) for probe in probes]
    if state_grids is None:
        made_on = {left.name: annotator.grid_of(left.value) for _, left in graph.state}
        state_grids = {name: grid for name, grid in made_on.items() if grid}
    return with_integer_state(annotator.rewriter.finish(*ports), state_grids), probes


class _Annotator:
    def __init__(self, graph: Graph, spreads: Mapping[Value, Spread], overrides: Overrides) -> None:
        self.rewriter = Rewriter(graph)
        self.probes: list[Probe] = []
        self._spreads, self._overrides = spreads, overrides
        self._precisions = choose_precisions(graph, overrides)
        self._widths = choose_widths(graph, self._precisions, spreads, overrides)
        self._readers = graph.consumers()
        self._uses = Counter(value for node in graph.nodes for value in node.inputs)
        self._uses.update(port.value for port in graph.outputs)
        self._rounded: dict[tuple[Value, str], tuple[Value, Grid]] = {}
        self._unrounded: dict[Value, Value] = {}
        """Terms of sums that are int8 times a factor for each channel, and need no grid."""
        self._masks: dict[tuple[Value, Grid], Value] = {}
        self._half_resized: set[Value] = set()
        self._pending: dict[Value, list[Node]] = {}
        """Values that are still to be rounded, and the layers whose rounding that will be."""

    def visit(self, node: Node) -> None:
        result, sources = node.output, self._precisions.sources
        if is_layer(node) and node in self._precisions.anchors:
            self._layer(node)
        elif is_restorer(node):
            self._restore(node)
        elif result not in self._precisions.integers:
            self.rewriter.keep(node)
            if (
                node.name in self._overrides
                and result.dtype == "float32"
                and not carried_inputs(node)
            ):
                self.probes.append(Probe(node, result, result, "float32", "float"))
        elif result in sources:
            inputs = (self._read(node, v) if v is sources[result] else v for v in node.inputs)
            self.rewriter.keep(replace(node, inputs=tuple(inputs)))
            self._end_table(node)
        elif carried := carried_inputs(node) or (node.inputs if isinstance(node.op, Clip) else ()):
            self._carry(node, carried)
        else:
            self._arithmetic(node)

    def grid_of(self, value: Value) -> Grid | None:
        """That on which an integer operator gives the value, if one does."""
        rounded = self._rounded.get((value, self._widths.stored.get(value, "")))
        return rounded[1] if rounded else None

    def _layer(self, node: Node) -> None:
        if (steps := self._channel_steps(node)) is not None:
            self._branch(node, steps)
            return
        image, weights, *bias = node.inputs
        operands = self._read(node, image), self._read(node, weights, channel_axis(node))
        self.rewriter.keep(replace(node, inputs=(*operands, *bias)))
        if node.output in self._precisions.integers:
            self._defer(node.output, [node])
        else:
            self.probes.append(Probe(node, node.output, node.output, "int32", "int8"))

    def _channel_steps(self, layer: Node) -> NDArray[Any] | None:
        result, readers = layer.output, self._readers[layer.output]
        if self._widths.stored.get(result) != "int16" or self._uses[result] > 1:
            return None
        if any(node.name in self._overrides for node in (layer, *readers)):
            return None
        return channel_steps(layer, readers, self._spreads)

    def _branch(self, layer: Node, steps: NDArray[Any]) -> None:
        """The layer counts each channel in its own steps, in place of an int16 grid."""
        (image, weights, *bias), result = layer.inputs, layer.output
        weights = Value.constant(weights.name, np.asarray(weights.data) / steps[:, None])
        bias = [Value.constant(each.name, np.asarray(each.data) / steps) for each in bias]
        operands = self._read(layer, image), self._read(layer, weights, channel_axis(layer))
        self.rewriter.keep(replace(layer, inputs=(*operands, *bias)))
        counts = self._on_grid(result, Grid(1.0, 0), result.name)
        scales = Value.constant(f"{layer.name}/steps", steps)
        real = self.rewriter.apply(Binary("multiply"), counts, scales, name=f"{layer.name}/scaled")
        self._unrounded[result] = real
        self.probes.append(Probe(layer, result, real, "int8", self._precision_of(layer)))

    def _restore(self, node: Node) -> None:
        """The probe of the norm before it moves here, to a value that the float model has."""
        self.rewriter.keep(node)
        even, result = node.inputs[0], node.output
        self.probes = [
            probe._replace(exact=result, approximate=result) if probe.exact is even else probe
            for probe in self.probes
        ]
        self._unrounded[result] = result

    def _end_table(self, node: Node) -> None:
        """A table whose precision was set gets a row in the list of errors, once it is complete."""
        is_last = not any(r.output in self._precisions.sources for r in self._readers[node.output])
        if is_last and node.name in self._overrides:
            self._defer(node.output, [node])

    def _arithmetic(self, node: Node) -> None:
        result, rounded = node.output, rounded_inputs(node)
        # Only the units for int8 need constants on a grid. They have no scale for each element.
        is_int8_sum = self._widths.stored[result] == "int8" and node.op in (
            Binary("add"),
            Binary("subtract"),
        )
        if node.inputs[0] in self._half_resized:
            rounded = ()
        inputs = [
            self._read(node, v) if v in rounded and (v.data is None or is_int8_sum) else v
            for v in node.inputs
        ]
        if isinstance(node.op, Softmax) and len(inputs) > 1:
            inputs[1] = self._round_mask(node.inputs[1], self._grid_of_mask(node))
        self.rewriter.keep(replace(node, inputs=tuple(inputs)))
        if rounded and self._is_resized_again(node):
            self._half_resized.add(result)
            return
        keeps_grid = isinstance(node.op, AveragePool) and not has_one_divisor(node)
        grid = self._rounded[node.inputs[0], "int8"][1] if keeps_grid else None
        self._defer(result, [] if is_equalizer(node) else [node], grid)

    def _is_resized_again(self, node: Node) -> bool:
        """Resizing two axes is one operator, which rounds nothing between them."""
        if self._uses[node.output] > 1 or not (readers := self._readers[node.output]):
            return False
        return readers[0].output in self._precisions.integers and are_one_blend(node, readers[0])

    def _carry(self, node: Node, carried: tuple[Value, ...]) -> None:
        """Rounding waits until after a clip or a move, whose range is the one that matters."""
        stored, result = self._widths.stored, node.output
        waiting = [v for v in carried if v in self._pending and stored[v] == stored[result]]
        inputs = [
            v if v in waiting or v not in carried else self._read(node, v) for v in node.inputs
        ]
        self.rewriter.keep(replace(node, inputs=tuple(inputs)))
        first = self._rounded.get((carried[0], stored[result]))
        if waiting or not first or isinstance(node.op, Clip | Concatenate | Pad | Binary | Where):
            self._defer(result, [layer for v in waiting for layer in self._pending.pop(v, ())])
        else:
            self._rounded[result, stored[result]] = result, first[1]

    def _defer(self, value: Value, layers: list[Node], grid: Grid | None = None) -> None:
        self._pending[value] = layers
        readers = self._readers[value]
        is_read_as_integers = readers and (readers[0], value) in self._widths.read
        if grid or self._uses[value] > 1 or not is_read_as_integers:
            self.rewriter.substitute(value, self._round(value, self._widths.stored[value], grid))

    def _read(self, node: Node, value: Value, axis: int | None = None) -> Value:
        """An input on its grid. A constant may have a grid for each index of `axis`."""
        if value.data is not None:
            is_weights = is_layer(node) or not carried_inputs(node)
            is_int8 = is_weights or self._widths.stored[node.output] == "int8"
            return self._round_constant(value, axis) if is_int8 else value
        if value in self._unrounded:
            return self._unrounded[value]
        dtype = self._widths.read[node, value]
        stored = self._widths.stored.get(value, dtype)
        is_wide_sum = self._widths.stored.get(node.output) == "int16" and not is_layer(node)
        takes_either = is_wide_sum and node.output not in self._precisions.sources
        return self._round(value, stored if takes_either or stored == "int8" else dtype)

    def _round(self, value: Value, dtype: str, grid: Grid | None = None) -> Value:
        if (value, dtype) not in self._rounded:
            stored, spread = self._widths.stored.get(value, dtype), self._spreads[value]
            is_first = stored == dtype or value in self._precisions.sources
            source = value if is_first else self._round(value, stored)
            grid = grid or Grid.covering(spread.low, spread.high, dtype)
            real = self._on_grid(source, grid, value.name)
            self._rounded[value, dtype] = real, grid
            for layer in self._pending.pop(value, ()):
                self.probes.append(Probe(layer, value, real, dtype, self._precision_of(layer)))
        return self._rounded[value, dtype][0]

    def _on_grid(self, value: Value, grid: Grid, name: str) -> Value:
        rounding = Quantize(grid.scale, grid.zero, grid.dtype)
        stored = self.rewriter.apply(rounding, value, name=f"{name}/quantize")
        real = Dequantize(grid.scale, grid.zero)
        return self.rewriter.apply(real, stored, name=f"{name}/dequantize", fold=False)

    def _grid_of_mask(self, softmax: Node) -> Grid:
        assert isinstance(softmax.op, Softmax)
        logits, widths = softmax.inputs[0], self._widths
        types = widths.read.get((softmax, logits)), widths.stored[softmax.output]
        if types != ("int8", "int8") or (floor := self._spreads[logits].floor) is None:
            return _MASK_GRID
        _, grid = self._rounded[logits, "int8"]
        has_room = (grid.low - grid.zero - 1) * grid.scale <= floor
        is_fine = grid.scale * softmax.op.beta <= COARSE_LOGIT_STEP
        return _HIDING_GRID if has_room and is_fine else _MASK_GRID

    def _round_mask(self, mask: Value, grid: Grid) -> Value:
        if (mask, grid) not in self._masks:
            self._masks[mask, grid] = self._on_grid(self.rewriter.current(mask), grid, mask.name)
        return self._masks[mask, grid]

    def _round_constant(self, value: Value, axis: int | None) -> Value:
        assert value.data is not None
        scales = int8_scales(value.data, axis)
        arrays = np.rint(value.data / scales).astype(np.int8), scales, np.zeros((), np.int8)
        constants = (Value.constant(value.name, array) for array in arrays)
        return self.rewriter.apply(DequantizeChannels(), *constants, name=value.name, fold=False)

    def _precision_of(self, node: Node) -> str:
        """The widest type that it reads."""
        read = [self._widths.read.get((node, value)) for value in node.inputs]
        return "int16" if "int16" in read else "int8"
