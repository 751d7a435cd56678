"""Giving the bus to the transfer that is needed first.

Loads win the bus over stores and weights. One that is for a later tile could hold up the weights,
or the store that frees a slot, that the tile before it is waiting for.
"""

from collections.abc import Iterable

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import latency_cycles, peak_bytes_per_cycle
from tilewright.accel.isa import MAX_WAIT, Engine, Instruction, Load, with_waits
from tilewright.accel.machine import machine_of

_LONG_LOAD_LATENCIES = 4
"""Waiting can leave the bus idle for one latency. A shorter load does less harm by going first."""


def with_loads_yielding(program: Iterable[Instruction], config: Config) -> list[Instruction]:
    """Each long load also waits for the transfers that earlier arithmetic waits for."""
    engine_of, result = machine_of(config).engine_of, []
    long_bytes = _LONG_LOAD_LATENCIES * latency_cycles(config) * peak_bytes_per_cycle(config)
    counts = [0] * len(machine_of(config).engines)
    urgent: dict[Engine, int] = {}  # The place of each engine's latest, until a load has waited.
    for op in program:
        engine = engine_of[type(op)]
        if engine == Engine.COMPUTE:
            for other in (Engine.WEIGHTS, Engine.STORE):
                if op.waits[other]:
                    urgent[other] = counts[other] - op.waits[other]
        elif isinstance(op, Load) and op.length * op.rows * op.planes >= long_bytes:
            waits = list(op.waits)
            for other, place in urgent.items():
                waits[other] = min(counts[other] - place, waits[other] or MAX_WAIT)
            op, urgent = with_waits(op, tuple(waits)), {}
        counts[engine] += 1
        result.append(op)
    return result
