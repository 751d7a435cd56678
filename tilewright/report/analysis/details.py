"""Listings, timelines and scratchpad occupancy: the parts of a report that are made on request."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.assembly import to_text
from tilewright.accel.config import Config
from tilewright.accel.isa import Instruction
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import SCRATCHPADS, Memory, capacity_bytes
from tilewright.accel.state import Access
from tilewright.accel.timing import ceil_div
from tilewright.accel.trace import FETCH, FETCH_NAME, Trace
from tilewright.compiler.program import Layer, Program
from tilewright.report.model import Details, Listing, Occupancy, Timeline

_LISTED_INSTRUCTIONS = 200
_LISTED_IN_ALL = 8000
_SAMPLES = 1000
_CELLS = 2048


def details_of(program: Program, traces: Sequence[Trace], rows: dict[Layer, object]) -> Details:
    """Layers that have one of the `rows` in common are listed by the first of them."""
    first_layers = {row: layer for layer, row in reversed(rows.items())}
    places = {row: number for number, row in enumerate(dict.fromkeys(rows.values()))}
    numbers = {layer: places[row] for layer, row in rows.items()}
    step_cycles = max(ceil_div(sum(trace.total_cycles for trace in traces), _SAMPLES), 1)
    pads = {memory: _Liveness(memory, program.config, step_cycles) for memory in SCRATCHPADS}
    machine = machine_of(program.config)
    causes = (*machine.engines, FETCH_NAME)
    engines = [Timeline(layer=[], mnemonic=[], start=[], retire=[]) for _ in machine.engines]
    code: dict[Layer, Sequence[Instruction]] = {}
    offset = 0
    for segment, trace in zip(program.segments, traces, strict=True):
        starts, retires = (trace.start + offset).tolist(), (trace.retire + offset).tolist()
        stalls = trace.stalls.tolist()
        for first in np.flatnonzero(trace.stalls.sum(axis=1) == trace.start):
            stalls[first][FETCH] -= 1  # An engine's first wait counts from before cycle 0.
        for layer, positions in segment.layers:
            code[layer] = segment.instructions[positions.start : positions.stop]
            for position, op in zip(positions, code[layer], strict=True):
                timeline = engines[machine.engine_of[type(op)]]
                timeline.layer.append(numbers[layer])
                timeline.mnemonic.append(op.mnemonic)
                timeline.start.append(starts[position])
                timeline.retire.append(retires[position])
                timeline.stalls.append(_by_cause(causes, stalls[position]))
                for access in machine.accesses(op):
                    if access.memory in pads:
                        pads[access.memory].touch(access, starts[position], retires[position])
        offset += trace.total_cycles

    limit = min(
        _LISTED_INSTRUCTIONS, max(_LISTED_IN_ALL // max(len({numbers[x] for x in code}), 1), 1)
    )
    return Details(
        listings=[
            Listing(
                loop_nest=str(x.kernel), assembly=_assembly(code.get(x, ()), limit, program.config)
            )
            for x in (first_layers[row] for row in places)
        ],
        engines=dict(zip(machine.engines, engines, strict=True)),
        occupancy={str(memory): pad.occupancy(offset) for memory, pad in pads.items()},
    )


def _by_cause(causes: Sequence[str], stalls: Sequence[int]) -> dict[str, int]:
    return {cause: cycles for cause, cycles in zip(causes, stalls, strict=True) if cycles}


def _assembly(code: Sequence[Instruction], limit: int, config: Config) -> str:
    lines = [to_text(op, config) for op in code[:limit]]
    if len(code) > limit:
        lines.append(f"# and {len(code) - limit:,} more; `tilewright inspect --asm` prints all")
    return "\n".join(lines)


class _Liveness:
    """A cell of a scratchpad is live from the start of a write until its last reader retires."""

    def __init__(self, memory: Memory, config: Config, step_cycles: int) -> None:
        self._capacity, self._step_cycles = capacity_bytes(memory, config), step_cycles
        self._cell_bytes = ceil_div(self._capacity, _CELLS)
        self._born, self._last_use = np.zeros((2, _CELLS), np.int64)
        self._is_unread = np.zeros(_CELLS, bool)
        self._changes = np.zeros(_SAMPLES + 2, np.int64)

    def touch(self, access: Access, start: int, retire: int) -> None:
        cells = slice(access.start // self._cell_bytes, ceil_div(access.stop, self._cell_bytes))
        if access.writes:
            # Strided writes fill one tensor in turns, so what nothing has read yet lives on.
            self._replace(np.flatnonzero(~self._is_unread[cells]) + cells.start, start)
        self._is_unread[cells] = access.writes
        last_use = self._last_use[cells]
        np.maximum(last_use, retire, out=last_use)

    def occupancy(self, total_cycles: int) -> Occupancy:
        self._replace(np.arange(_CELLS), total_cycles)
        cells = self._changes.cumsum()[: ceil_div(total_cycles, self._step_cycles)]
        return Occupancy(
            capacity_bytes=self._capacity,
            step_cycles=self._step_cycles,
            live_bytes=np.minimum(cells * self._cell_bytes, self._capacity).tolist(),
        )

    def _replace(self, cells: NDArray[np.intp], cycle: int) -> None:
        born = self._born[cells]
        died = np.maximum(np.minimum(self._last_use[cells], cycle), born)
        np.add.at(self._changes, ceil_div(born, self._step_cycles), 1)
        np.add.at(self._changes, ceil_div(died, self._step_cycles), -1)
        self._born[cells] = cycle
