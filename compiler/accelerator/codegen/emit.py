"""Unrolling a scheduled kernel's outer loops into instructions. It knows intrinsic calls only."""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Instruction
from tilewright.accel.memories import Memory, row_bytes
from tilewright.accel.sparse_weights import SPARSE_SCOPE, bytes_in_dram
from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.codegen.allocation import Ring, bytes_on_chip, place_tiles
from tilewright.compiler.accelerator.codegen.calls import Bound, Instructions, Placed, PlacedCall
from tilewright.compiler.accelerator.codegen.packing import PackedKernel
from tilewright.compiler.accelerator.codegen.prefetch import with_loads_ahead
from tilewright.compiler.loops.expr import GLOBAL, Buffer, Load
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import BoundOperand, IntrinsicCall
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Block, Stmt, perfect_nest

_RINGS = (Memory.WEIGHT, Memory.PARAMETER, Memory.ACCUMULATOR)


class InstructionEmitter:
    """Emits the kernels of one program. Its rings carry on from each kernel to the next, so
    constants that an earlier kernel has left in one are not loaded again."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._rings = {str(memory): Ring(memory, config) for memory in _RINGS}
        self._rings[SPARSE_SCOPE] = self._rings[Memory.WEIGHT]
        self._addresses: dict[Buffer, int] = {}
        self._slots: dict[Buffer, Iterator[int]] = {}
        self._partial_sums: dict[tuple[Buffer, int], int] = {}
        self._emitted: list[Instruction] = []
        self._contents: Mapping[Buffer, Hashable] = {}
        self._sparse: Collection[Buffer] = ()
        self._loaded: set[Hashable] = set()
        """By this kernel. If it loads something twice, that is what its schedule says."""

    def emit(
        self, kernel: Kernel, addresses: Mapping[Buffer, int], banks: range
    ) -> list[Instruction]:
        """`addresses` places the kernel's arguments, and its tiles go in the activation `banks`."""
        places = place_tiles(kernel, banks, self._config)
        self._slots = {buffer: itertools.cycle(slots) for buffer, slots in places.items()}
        self._addresses, self._emitted = dict(addresses), []
        self._contents = kernel.contents if isinstance(kernel, PackedKernel) else {}
        self._sparse = kernel.sparse if isinstance(kernel, PackedKernel) else ()
        self._loaded = set()
        self._run(kernel.body, {})
        return with_loads_ahead(self._emitted, self._config)

    def _run(self, body: Sequence[Stmt], values: dict[Var, int]) -> None:
        held: list[Buffer] = []
        needless = None
        for stmt, following in itertools.zip_longest(body, body[1:]):
            if stmt is needless:
                continue
            if isinstance(stmt, Block):
                raise TilewrightError(
                    f"block '{stmt.name}' is not tensorized, and the accelerator runs only "
                    "intrinsics"
                )
            if isinstance(stmt, Allocate):
                contents = self._constants_loaded(stmt.buffer, following, values)
                if self._reclaim(stmt.buffer, contents):
                    held.append(stmt.buffer)
                    needless = following
                else:
                    held += self._allocate(stmt, contents)
            elif stmt.call:
                self._call(stmt.call, values)
            else:
                for values[stmt.var] in range(stmt.var.extent):  # noqa: B020
                    self._run(stmt.body, values)
        for buffer in held:
            self._rings[buffer.scope].free(self._addresses[buffer])

    def _constants_loaded(
        self, buffer: Buffer, stmt: Stmt | None, values: Mapping[Var, int]
    ) -> Hashable | None:
        """Their key, if all that the statement does is to copy constants into a ring's buffer."""
        if buffer.scope not in self._rings or stmt is None:
            return None
        loops, copy = perfect_nest(stmt)
        if not (copy and copy.buffer is buffer and isinstance(source := copy.value, Load)):
            return None
        if source.buffer not in self._contents:
            return None
        indices = (*copy.indices, *source.indices, *(guard.position for guard in copy.guards))
        outer = {var for index in indices for var in index.variables} - {each.var for each in loops}
        return buffer, self._contents[source.buffer], frozenset((v, values[v]) for v in outer)

    def _reclaim(self, buffer: Buffer, contents: Hashable | None) -> bool:
        if contents is None or contents in self._loaded:
            return False
        if (address := self._rings[buffer.scope].reclaim(contents)) is not None:
            self._addresses[buffer] = address
        return address is not None

    def _allocate(self, window: Allocate, contents: Hashable | None) -> list[Buffer]:
        """Returns its buffer if that has to be given back to a ring."""
        buffer = window.buffer
        if buffer in self._slots:
            self._addresses[buffer] = next(self._slots[buffer])
        elif buffer.scope in self._rings:
            ring = self._rings[buffer.scope]
            size_bytes = bytes_on_chip(buffer.scope, window.size_bytes)
            self._addresses[buffer] = ring.allocate(buffer.name, size_bytes)
            if contents is not None:
                ring.remember(contents, self._addresses[buffer])
                self._loaded.add(contents)
            return [buffer]
        elif buffer.scope != GLOBAL:
            raise TilewrightError(
                f"'{buffer.name}' is in scope '{buffer.scope}', which the accelerator lacks"
            )
        return []

    def _call(self, call: IntrinsicCall, values: Mapping[Var, int]) -> None:
        how = call.intrinsic.implementation
        if not isinstance(how, Instructions):
            raise TilewrightError(f"{call.intrinsic.name} is not made of accelerator instructions")
        extents, spans = call.extents, _iterations_inside(call, values)
        if spans is None:
            return
        operands = {name: self._place(bound, values) for name, bound in call.operands.items()}
        scratch = self._rings[Memory.ACCUMULATOR].free_rows()
        placed = PlacedCall(
            dict(extents), operands, call.scalars, True, True, scratch.start, len(scratch), scratch
        )
        for axis, span in spans.items():
            if span != (0, extents[axis]):
                if axis not in call.intrinsic.flexible:
                    raise TilewrightError(
                        f"loop '{call.loops[axis]}' has a partial tile and {call.intrinsic.name} "
                        f"takes only {extents[axis]} iterations"
                    )
                placed = placed.narrowed(axis, *span)
        if call.outer_reduction:
            placed = self._with_partial_sums(call, placed, values)
            if not how.splits_sums and not (placed.first and placed.last):
                raise TilewrightError(
                    f"{call.intrinsic.name} takes a whole reduction in one call, so no loop of "
                    "that reduction may lie outside it"
                )
        self._emitted += how.emit(placed)

    def _place(self, bound: BoundOperand, values: Mapping[Var, int]) -> Placed:
        buffer, size = bound.buffer, bound.buffer.item_bytes
        offset, strides, steps = bound.offset.evaluate(values) * size, bound.strides, bound.steps
        if buffer.scope == SPARSE_SCOPE:
            offset, *tile_strides = (bytes_on_chip(buffer.scope, n) for n in (offset, *strides))
            strides = tuple(tile_strides)
        elif buffer in self._sparse:
            offset = bytes_in_dram(offset, self._config)
        address = self._addresses.get(buffer, 0) + offset
        bounds = [
            Bound(axes, 0, None)
            if guard is None
            else Bound(axes, guard.position.evaluate(values) * size, guard.limit * size)
            for axes, guard in bound.padding
        ]
        if size > 1:
            strides = tuple(stride * size for stride in strides)
            steps = {axis: step * size for axis, step in steps.items()}
        return Placed(address, strides, steps, tuple(bounds), buffer.data)

    def _with_partial_sums(
        self, call: IntrinsicCall, placed: PlacedCall, values: Mapping[Var, int]
    ) -> PlacedCall:
        """Partial sums live in accumulator rows from the first call of a sum to the last."""
        ring, size = self._rings[Memory.ACCUMULATOR], row_bytes(Memory.ACCUMULATOR, self._config)
        output = call.intrinsic.description
        key = call.operands[output.name].buffer, placed.operands[output.name].address
        first, last = key not in self._partial_sums, _is_last(call, values)
        blocks = {name: axis.block for name, axis in call.intrinsic.flexible.items()}
        rows = math.prod(
            -(-placed.extents[axis.name] // blocks.get(axis.name, axis.extent))
            for axis in output.axes
        )
        if first:
            self._partial_sums[key] = ring.allocate(f"sums of {key[0].name}", rows * size)
        address = self._partial_sums[key]
        placed = replace(placed, first=first, last=last, scratch=ring.free_rows())
        if last:
            ring.free(self._partial_sums.pop(key))
        return replace(placed, accumulator=address // size, accumulator_rows=rows)


def _iterations_inside(
    call: IntrinsicCall, values: Mapping[Var, int]
) -> dict[str, tuple[int, int]] | None:
    """For each axis that can overhang its tensor, where the iterations inside it start and stop.
    None if no iteration of the call is inside."""
    spans: dict[str, tuple[int, int]] = {}
    for axis, step, (position, limit) in call.tails:
        at = position.evaluate(values)
        if axis is None:
            if not 0 <= at < limit:
                return None
            continue
        start, stop = spans.get(axis, (0, call.extents[axis]))
        start, stop = max(start, ceil_div(-at, step)), min(stop, ceil_div(limit - at, step))
        if start >= stop:
            return None
        spans[axis] = start, stop
    return spans


def _is_last(call: IntrinsicCall, values: Mapping[Var, int]) -> bool:
    """Whether no later iteration of the outer reduction loops has any terms to add."""
    reducing = set(call.outer_reduction)
    guards = [t.guard for t in call.tails if not t.guard.position.variables.isdisjoint(reducing)]
    order = [var for var in values if var in reducing]
    for depth, var in enumerate(order):
        later = {**values, var: values[var] + 1} | dict.fromkeys(order[depth + 1 :], 0)
        if later[var] < var.extent and all(g.position.evaluate(later) < g.limit for g in guards):
            return False
    return True
