"""The intrinsic for one block: its own expression, over on-chip operands and with its numbers as
scalars, so that it also serves the blocks that differ only in those."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright.accel.codec import field_limit
from tilewright.accel.config import Config
from tilewright.accel.isa import Alu, Instruction
from tilewright.accel.memories import Memory, row_count
from tilewright.accel.timing import Count
from tilewright.compiler.accelerator.codegen.calls import Extents, Instructions, PlacedCall
from tilewright.compiler.accelerator.intrinsics import Derived
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import (
    Buffer,
    Const,
    Expr,
    Gather,
    Guarded,
    IndexValue,
    Load,
    Reduce,
    Scalar,
    rewrite,
    walk,
    with_children,
)
from tilewright.compiler.loops.index import Guard, Index, Var, as_index
from tilewright.compiler.loops.intrinsic import (
    BoundOperand,
    Flexible,
    LiteralIntrinsic,
    Mismatch,
    Operand,
    may_be_padded,
)
from tilewright.compiler.loops.ranges import Range, Ranges
from tilewright.compiler.loops.stmt import Block
from tilewright.compiler.tensorize.values import match_values
from tilewright.tensorize_intrins.accelerator.alu.cycles import Cost, routine_cost
from tilewright.tensorize_intrins.accelerator.alu.emit import emit_clearing, emit_routine
from tilewright.tensorize_intrins.accelerator.alu.fusing import steps_of
from tilewright.tensorize_intrins.accelerator.alu.hoisting import hoisted, worth_hoisting
from tilewright.tensorize_intrins.accelerator.alu.routine import Axes, Routine, addressable_rows
from tilewright.tensorize_intrins.accelerator.alu.steps import STORAGE, refusal

_PARTIAL_SUMS_SHARE = 4
"""A sum over several calls keeps at most one row in this many. Wherever those lie, a third of all
the rows is then free in one run, for temporaries."""

_MANY_INSTRUCTIONS = 50_000
"""A block that needs more, and spends most of its time in their latency, is left to the host. It
would be slow both to compile and to run."""

_ROWS_KEY = "sram.accumulator_kib"
"""Temporaries lie in that scratchpad."""

_Numbers = Mapping[str, Any]


def derived(block: Block, loops: Sequence[Var], ranges: Ranges, config: Config) -> Derived:
    """Of the loops that could be spread over the lanes, it takes the fastest."""
    moving = [loop for loop in loops if loop.extent > 1]
    _check_reads(block, config)
    ways = [_Way(block, moving, spread, ranges, config) for spread in _lane_loops(block, moving)]
    best, cost = min(((way, way.whole_cost()) for way in ways), key=lambda pair: pair[1].cycles)
    if cost.instructions > _MANY_INSTRUCTIONS and cost.cycles > 2 * cost.steps:
        raise refusal(f"it would take about {cost.instructions:,} short instructions", _ROWS_KEY)
    return Derived(best.intrinsic, best.suits)


def _position(load: Load) -> Index:
    return load.buffer.position(load.indices)


def _check_reads(block: Block, config: Config) -> None:
    for node in walk(block.value):
        match node:
            case IndexValue():
                raise refusal("it computes with a loop's index")
            case Load(buffer) | Gather(buffer) if buffer.dtype not in STORAGE:
                raise refusal(f"'{buffer.name}' is {buffer.dtype}, and a lane has 32 bits")
            case Gather(table) if len(table.shape) > 1 or table.shape[0] > _most_entries(config):
                most = _most_entries(config)
                raise refusal(f"data indexes a table of several axes, or of over {most:,} entries")
            case Load(buffer):
                terms = (term for index in node.indices for term in index.terms)
                if not all(isinstance(atom, Var) and factor > 0 for atom, factor in terms):
                    raise refusal(f"it does not step evenly forwards through '{buffer.name}'")
            case Guarded(guards, value):
                tested = frozenset().union(*(guard.position.variables for guard in guards))
                if not isinstance(value, Load) or not tested <= _position(value).variables:
                    raise refusal("it chooses by a loop's index")


def _most_entries(config: Config) -> int:
    return field_limit(Alu, "depth", config)


def _lane_loops(block: Block, loops: Sequence[Var]) -> list[Var | None]:
    """Those along which every operand lies side by side or stays put, and none is padded."""
    nodes = list(walk(block.value))
    inputs = [_position(node) for node in nodes if isinstance(node, Load)]
    output = _position(Load(block.buffer, block.indices))
    guards = [guard for node in nodes if isinstance(node, Guarded) for guard in node.guards]
    found: list[Var] = []
    for loop in loops:
        steps = {position.coefficient(loop) for position in inputs}
        if loop.reduces:
            is_dense = 1 in steps
        else:  # The ALU writes no more than 4 bytes of an element.
            is_dense = output.coefficient(loop) == 1 and block.buffer.dtype != "int64"
        if is_dense and steps <= {0, 1} and all(loop not in g.position.variables for g in guards):
            found.append(loop)
    # A short reduction is quicker in one lane than across them all.
    return [*found, None] if all(loop.reduces for loop in found) else [*found]


def _axis_names(loops: Sequence[Var], spread: Var | None) -> dict[Var, str]:
    """From the inside out: c for the lanes, then x, y, z, and k, j, i for a reduction."""
    names = {spread: "c"} if spread and not spread.reduces else {}
    for reduces, letters in ((False, "xyz"), (True, "kji")):
        own = (loop for loop in reversed(loops) if loop.reduces == reduces and loop not in names)
        for depth, loop in enumerate(own):
            names[loop] = letters[depth] if depth < len(letters) else f"{letters[-1]}{depth}"
    return names


class _Description:
    """A block's expression, with a tensor for each different read and a scalar for each number."""

    def __init__(self, block: Block, loops: Sequence[Var], spread: Var | None) -> None:
        names = _axis_names(loops, spread)
        self.axes = {loop: Var(names[loop], loop.extent, loop.reduces) for loop in loops}
        self.numbers: dict[str, Any] = {}
        self.stands_for: dict[Buffer, Buffer] = {}
        self.strides: dict[str, dict[str, int]] = {}
        """The step of each tensor along each axis that moves through it, in the block's buffers."""
        self._spread = spread
        self._done: dict[Expr, Expr] = {}
        self._reads: dict[object, Load] = {}
        body = self._described(block.value)
        results = [loop for loop in loops if not loop.reduces]
        shape, axes = tuple(v.extent for v in results), tuple(self.axes[v] for v in results)
        self.output = te.Tensor("output", shape, body.dtype, axes=axes, body=body)
        position = _position(Load(block.buffer, block.indices))
        self.strides["output"] = {names[loop]: position.coefficient(loop) for loop in results}

    def _described(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self._new(node)
        return self._done[node]

    def _new(self, node: Expr) -> Expr:
        match node:
            case Const(value, dtype):
                name = f"number{len(self.numbers)}"
                self.numbers[name] = value
                return Scalar(name, dtype)
            case Load():
                return self._read(node, ())
            case Guarded(guards, Load() as load, otherwise):
                groups = ([self.axes[v] for v in guard.position.variables] for guard in guards)
                return may_be_padded(self._read(load, guards), self._described(otherwise), groups)
            case Gather(table):
                key = self._described(node.children[0])
                return Gather(self._tensor("table", table, table.shape, {}), (key,))
            case Reduce(reducer, term, axes, dtype):
                own = tuple(axis for loop, axis in self.axes.items() if loop in axes)
                return Reduce(reducer, self._described(term), own, dtype)
        return with_children(node, [self._described(child) for child in node.children])

    def _read(self, load: Load, guards: tuple[Guard, ...]) -> Load:
        """Its tensor has a dimension for each loop that moves through it, with the lanes last."""
        key = load.buffer, load.indices, guards
        if key not in self._reads:
            position = _position(load)
            loops = [loop for loop in self.axes if loop in position.variables]
            loops.sort(key=lambda loop: loop is self._spread)
            strides = {self.axes[loop].name: position.coefficient(loop) for loop in loops}
            tensor = self._tensor("input", load.buffer, [loop.extent for loop in loops], strides)
            self._reads[key] = Load(tensor, tuple(as_index(self.axes[loop]) for loop in loops))
        return self._reads[key]

    def _tensor(
        self, kind: str, buffer: Buffer, shape: Sequence[int], strides: dict[str, int]
    ) -> Buffer:
        tensor = te.placeholder(shape, buffer.dtype, f"{kind}{len(self.stands_for)}")
        self.stands_for[tensor], self.strides[tensor.name] = buffer, strides
        return tensor


class _Way:
    """The intrinsic that spreads one loop over the lanes."""

    def __init__(
        self, block: Block, loops: Sequence[Var], spread: Var | None, ranges: Ranges, config: Config
    ) -> None:
        described = _Description(block, loops, spread)
        self._config, self._output, self._strides = config, described.output, described.strides
        self._ranges = {tensor: ranges[buffer] for tensor, buffer in described.stands_for.items()}
        """What every routine of this intrinsic assumes of its operands."""
        axes, lanes = described.axes.values(), described.axes[spread].name if spread else None
        self._axes = Axes(
            results=tuple(axis.name for axis in axes if not axis.reduces),
            terms=tuple(axis.name for axis in axes if axis.reduces),
            lanes=lanes,
            extents={axis.name: axis.extent for axis in axes},
            of_inputs={t.name: frozenset(self._strides[t.name]) for t in self._ranges},
            tables={t.name: t.shape[0] for t in self._ranges if t.name.startswith("table")},
        )
        plain = self._compiled(described.numbers, self._ranges)
        self._hoisted = worth_hoisting(plain, [*self._strides.values()])
        self._first_numbers, self._first = described.numbers, self._with_hoisting(plain)
        self._routines = {frozenset(described.numbers.items()): self._first}
        operands = {}
        for tensor in (*self._ranges, self._output):
            strides = tuple(1 if axis == lanes else None for axis in self._strides[tensor.name])
            operands[tensor.name] = Operand(Memory.ACTIVATION, strides or None)
        how = Instructions(
            self._emit, self._cycles, self._fits, latency_cycles=0, only_saves_launches=True
        )
        flexible = {a.name: Flexible(config.lanes if a.name == lanes else 1) for a in axes}
        self.intrinsic = LiteralIntrinsic("alu", self._output, how, operands, flexible)

    def whole_cost(self) -> Cost:
        return routine_cost(self._first, self._axes.extents, [*self._strides.values()])

    def suits(self, block: Block, ranges: Ranges) -> bool:
        """The emitter is told a block's numbers, but not the ranges of its operands. So the steps
        that those ranges prove right must be the ones that it will use."""
        try:
            (values,) = match_values(block, self.intrinsic)
            reads = (pair for pair in values.pairs if pair.pattern.buffer in self._ranges)
            own = {p.pattern.buffer: ranges[p.found] for p in reads}
            routine = self._routine(values.scalars)
            if not all(own[tensor].within(*assumed) for tensor, assumed in self._ranges.items()):
                return (
                    routine.steps == self._with_hoisting(self._compiled(values.scalars, own)).steps
                )
        except Mismatch:
            return False
        return True

    def _routine(self, numbers: _Numbers) -> Routine:
        key = frozenset(numbers.items())
        if key not in self._routines:
            routine = self._with_hoisting(self._compiled(numbers, self._ranges))
            if self._can_split(self._first) and not self._can_split(routine):
                raise refusal("it needs more accumulator rows than its split sums leave")
            self._routines[key] = routine
        return self._routines[key]

    def _compiled(self, numbers: _Numbers, ranges: Mapping[Buffer, Range]) -> Routine:
        def filled_in(node: Expr) -> Expr:
            return Const(int(numbers[node.name]), node.dtype) if isinstance(node, Scalar) else node

        assert self._output.body is not None
        steps = steps_of(
            rewrite(self._output.body, filled_in), Ranges(given=ranges), self._config.units.lookup
        )
        routine, rows = Routine(steps, self._axes, self._config), addressable_rows(self._config)
        if routine.least_rows > rows:
            raise refusal(
                f"it needs {routine.least_rows} accumulator rows and the design has {rows}",
                _ROWS_KEY,
            )
        return routine

    def _with_hoisting(self, plain: Routine) -> Routine:
        routine = hoisted(plain, self._hoisted)
        fits = routine.least_rows <= addressable_rows(self._config)
        return routine if fits and self._can_split(routine) == self._can_split(plain) else plain

    def _can_split(self, routine: Routine) -> bool:
        rows = row_count(Memory.ACCUMULATOR, self._config)
        return rows == addressable_rows(self._config) and routine.least_rows <= rows // 3

    def _fits(self, tile: Extents) -> Any:
        axes, routine = self._axes, self._first
        is_whole = math.prod(tile[axis] == axes.extents[axis] for axis in axes.terms) == 1
        sums = routine.blocks(frozenset(axes.results), tile)
        most = addressable_rows(self._config) // _PARTIAL_SUMS_SHARE
        return is_whole | ((sums <= most) & self._can_split(routine))

    def _cycles(self, tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
        return routine_cost(self._first, tile, [bound.steps for bound in operands.values()]).cycles

    def _emit(self, call: PlacedCall) -> Iterator[Instruction]:
        # A call that reads no padding has no number to pad with.
        routine = self._routine({**self._first_numbers, **call.scalars})
        stores = [step for step in routine.steps if step.store]
        if self._output.dtype == "int64" and len(stores) == 1 and call.last:
            yield from emit_clearing(routine, call)
        yield from emit_routine(routine, call)
