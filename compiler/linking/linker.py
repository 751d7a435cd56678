"""Putting scheduled kernels together into a program: DRAM addresses, instructions and waits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel import hazards
from tilewright.accel.codec import decode, encode, header_bits, word_count
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import End, Instruction, Store
from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.accel.timing import PAGE_BYTES, WORD_BYTES, fetch_margin_bytes
from tilewright.compiler.accelerator.codegen.allocation import aligned
from tilewright.compiler.accelerator.codegen.compression import compressed
from tilewright.compiler.accelerator.codegen.dram_heap import dram_alignment
from tilewright.compiler.accelerator.codegen.emit import InstructionEmitter
from tilewright.compiler.accelerator.codegen.patches import cache_of, narrowed, widened
from tilewright.compiler.accelerator.codegen.synchronize import synchronize
from tilewright.compiler.accelerator.codegen.urgency import with_loads_yielding
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Port, Value
from tilewright.compiler.linking.addresses import lay_out_tensors
from tilewright.compiler.linking.cache_layouts import Layout
from tilewright.compiler.linking.constants import with_packing_apart
from tilewright.compiler.linking.layers import BoundLayer, Packed
from tilewright.compiler.loops.stmt import For, statements
from tilewright.compiler.program import (
    Binding,
    Contents,
    HostCall,
    Layer,
    Patch,
    Program,
    Segment,
    StateBinding,
)


def link(
    layers: Sequence[BoundLayer],
    inputs: Sequence[Port],
    outputs: Sequence[tuple[Port, Value]],
    config: Config,
) -> Program:
    """Each output comes with the stored value that holds its bytes. State has one place, for the
    value that a run finds and the one that it leaves, so those two may not be live together."""
    _check_length([bound.layer for bound in layers if bound.layer.device == "accel"])
    layers = [part for bound in layers for part in with_packing_apart(bound, config)]
    state = {port.name: port for port in inputs if port.is_state}
    left = {port.name: value for port, value in outputs if port.is_state}
    in_place = {state[name].value: value for name, value in left.items()}
    kept = [*(in_place.get(port.value, port.value) for port in inputs), *(v for _, v in outputs)]
    linker = _Linker(config, *lay_out_tensors(layers, kept, in_place, config))
    for bound in layers:
        linker.add(bound)
    linker.end_segment()
    bound_inputs = tuple(Binding(p, linker.address(p.value)) for p in inputs if not p.is_state)
    bound_outputs = tuple(Binding(p, linker.address(v)) for p, v in outputs if not p.is_state)
    places = {bound.writes[0]: bound.updates.layout.places for bound in layers if bound.updates}
    bound_state = tuple(
        StateBinding(state[name], linker.address(value), value.size_bytes, places.get(value))
        for name, value in left.items()
    )
    size = aligned(linker.top + fetch_margin_bytes(config), PAGE_BYTES)
    _check_dram(size, config)
    contents, steps = Contents(linker.contents), tuple(linker.steps)
    return Program(config, size, contents, bound_inputs, bound_outputs, steps, bound_state)


def _check_length(layers: Sequence[Layer]) -> None:
    calls = {
        layer: sum(
            math.prod(loop.var.extent for loop in around)
            for stmt, around in statements(layer.kernel.body)
            if isinstance(stmt, For) and stmt.call
        )
        for layer in layers
    }
    if (total := sum(calls.values())) > limits.MAX_ACCELERATOR_CALLS:
        longest = max(calls, key=calls.__getitem__)
        raise TilewrightError(
            f"the program would have about {total:,} instructions, {calls[longest]:,} of them for "
            f"'{longest.name}', and the limit is {limits.MAX_ACCELERATOR_CALLS:,}. Use larger "
            "scratchpads, or a smaller batch or input."
        )


def _check_dram(size_bytes: int, config: Config) -> None:
    if size_bytes > (capacity := capacity_bytes(Memory.DRAM, config)):
        raise TilewrightError(
            f"the model needs at least {size_bytes >> 20} MiB of DRAM and {capacity >> 20} can be "
            "addressed; use a smaller batch or input"
        )


class _Linker:
    def __init__(self, config: Config, addresses: dict[Value, int], top: int) -> None:
        self._config, self._addresses = config, addresses
        self._emitter = InstructionEmitter(config)
        self._instructions: list[Instruction] = []
        self._layers: list[tuple[Layer, range]] = []
        self._inputs: dict[int, int] = {}
        self._outputs: dict[int, int] = {}
        self._caches: dict[range, tuple[int, Layout]] = {}
        """By its addresses, each that the segment updates, with the address of the position."""
        self.top = top
        self.contents: dict[int, Callable[[], NDArray[Any]]] = {}
        self.steps: list[Segment | HostCall] = []

    def address(self, value: Value) -> int:
        if value not in self._addresses:
            make = value.compute if isinstance(value, Packed) else partial(np.asarray, value.data)
            self._addresses[value] = self._append(value.size_bytes, make)
        return self._addresses[value]

    def add(self, bound: BoundLayer) -> None:
        layer = bound.layer
        if layer.device == "host":
            self.end_segment()
            offsets = bound.offsets or (0,) * len(bound.arguments)
            arguments = (
                self.address(value) + offset if value.data is None else value.data
                for value, offset in zip(bound.arguments, offsets, strict=True)
            )
            self.steps.append(HostCall(layer, tuple(arguments)))
            return
        buffers = (*layer.kernel.inputs, *layer.kernel.outputs)
        addresses = {}
        for buffer, value, offset in zip(buffers, bound.arguments, bound.offsets, strict=True):
            first = bound.resident[value] if value in bound.resident else self.address(value)
            addresses[buffer] = first + offset
            if bound.changes_in_dram(value):
                if buffer in layer.kernel.outputs:
                    self._outputs[first] = value.size_bytes
                elif first not in self._outputs:
                    self._inputs[first] = value.size_bytes
        if bound.updates:
            (cache,), (_, position, layout) = bound.writes, bound.updates
            span = range(self.address(cache), self.address(cache) + cache.size_bytes)
            self._caches[span] = self.address(position), layout
        _check_dram(self.top, self._config)  # before an address fails to fit its instruction
        start = len(self._instructions)
        emitted = self._emitter.emit(layer.kernel, addresses, bound.banks)
        packed = [value for value in bound.arguments if isinstance(value, Packed)]
        own = {self.address(value): value.compute for value in packed}
        sources = [array for value in packed for array in value.sources]
        emitted, streams = compressed(emitted, own, self._config, sources)
        self._instructions += emitted
        self.contents |= streams
        if self._layers and self._layers[-1][0].name == layer.name:
            earlier, positions = self._layers.pop()
            layer, start = earlier.followed_by(layer), positions.start
        self._layers.append((layer, range(start, len(self._instructions))))

    def end_segment(self) -> None:
        if not self._layers:
            return
        caches = list(self._caches)
        ordered = synchronize([*widened(self._instructions, caches), End()], self._config)
        ordered = narrowed(ordered, self._instructions, caches)
        code = encode(with_loads_yielding(ordered, self._config), self._config)
        # What is checked, timed and run is what the bytes say, not what the emitters meant.
        program = decode(code, self._config)
        hazards.check(widened(program, caches), self._config)
        layer, positions = self._layers.pop()
        layers = (*self._layers, (layer, range(positions.start, len(program))))
        entry = self._append(len(code), partial(np.frombuffer, code, np.uint8))
        patches = tuple(self._patches(program, entry)) if caches else ()
        self.steps.append(
            Segment(entry, tuple(program), layers, self._inputs, self._outputs, patches)
        )
        self._inputs, self._outputs, self._caches = {}, {}, {}
        self._emitter, self._instructions, self._layers = InstructionEmitter(self._config), [], []

    def _patches(self, program: Sequence[Instruction], entry: int) -> Iterator[Patch]:
        end, offset = entry, header_bits(self._config) // 8  # A store's first field is `dram`.
        for number, op in enumerate(program):
            end += word_count(op, self._config) * WORD_BYTES
            if cache := cache_of(op, self._caches):
                assert isinstance(op, Store)
                position, layout = self._caches[cache]
                yield Patch(number, end - WORD_BYTES + offset, position, op.dram + layout.offsets)

    def _append(self, size_bytes: int, make: Callable[[], NDArray[Any]]) -> int:
        address, self.top = self.top, self.top + aligned(size_bytes, dram_alignment(self._config))
        self.contents[address] = make
        return address
