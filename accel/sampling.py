"""Random legal instructions for any unit that works on chip, from the kinds of their fields."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tilewright.accel import isa
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.hazards import capacities, check_alone
from tilewright.accel.isa import IllegalInstruction, Instruction, Kind
from tilewright.accel.memories import Memory
from tilewright.accel.state import Access
from tilewright.accel.units.base import Port, Unit

_PLACES = (isa.ACTIVATION, isa.OFFSET, isa.TILE, isa.RECORDS, isa.SUMS, isa.PLACE)
"""The kinds of addresses and strides."""

_PORTS = {
    (Memory.ACTIVATION, False): Port.INPUTS,
    (Memory.ACTIVATION, True): Port.RESULTS,
    (Memory.WEIGHT, False): Port.WEIGHTS,
    (Memory.PARAMETER, False): Port.PARAMETERS,
}
"""By a memory, and whether it is written."""

_SHAPES, _PLACEMENTS = 1000, 10
"""Each shape gets several placements, or the few shapes that cannot overlap would crowd out all."""

_LONGEST_STRIDE_BITS = 10
_LONG_COUNT = 300
_USUAL_CYCLES = 2000
_WIDEST_OUTPUT_BYTES = 8192


def random_instruction(
    unit: Unit, cls: type[Instruction], config: Config, random: np.random.Generator
) -> Instruction:
    """A short one, which reads no partial sums: those hold junk that no program can set."""
    kinds = {f.name: f.metadata["kind"] for f in dataclasses.fields(cls) if f.metadata}
    places = {name: kind for name, kind in kinds.items() if kind in _PLACES}
    most_cycles = _USUAL_CYCLES + 4 * unit.checked_cycles(cls(), config)
    capacity, refusal = capacities(config), "each was too long"
    for _ in range(_SHAPES):
        fields = {n: _value(k, config, random) for n, k in kinds.items() if n not in places}
        if random.random() < 0.5:  # Fields that must agree with each other do so at their defaults.
            fields = {name: value for name, value in fields.items() if random.random() < 0.5}
        for _ in range(_PLACEMENTS):
            fields |= {name: _place(name, kind, config, random) for name, kind in places.items()}
            op = cls(**fields)  # type: ignore[arg-type]
            try:
                touched = unit.accesses(op, config)
                _check_ports(unit, touched)
                check_alone(touched, capacity)
            except IllegalInstruction as error:
                refusal = f"of the last, {error}"
                continue
            if unit.checked_cycles(op, config) > most_cycles:
                break
            is_wide = any(a.writes and a.stop - a.start > _WIDEST_OUTPUT_BYTES for a in touched)
            if not is_wide and all(a.memory != Memory.ACCUMULATOR for a in touched):
                return op
    raise TilewrightError(f"no random '{cls.mnemonic}' was legal: {refusal}")


def _check_ports(unit: Unit, touched: Sequence[Access]) -> None:
    for memory, _, _, writes, _ in touched:
        if memory != Memory.ACCUMULATOR and _PORTS.get((memory, writes)) not in unit.ports:
            raise TilewrightError(
                f"the `accesses` of the unit '{unit.name}' {'writes' if writes else 'reads'} the "
                f"memory '{memory}', and none of its ports ({', '.join(unit.ports)}) can"
            )


def _value(kind: Kind, config: Config, random: np.random.Generator) -> int:
    _, low, high = kind.limits(config)
    if kind.enum:
        return kind.enum(_between(low, high, random))
    if low > 0:  # A count: one, a few, some blocks with a tail, or more than a byte holds.
        longest = (0, 3, 3, 3 * config.lanes, 3 * config.lanes, _LONG_COUNT)
        return _between(low, min(low + int(random.choice(longest)), high), random)
    near_zero = max(low, -8), min(high, 8)
    ranges = [(low, low), (high, high), near_zero, near_zero, (low, high), (low, high)]
    return _between(*ranges[random.integers(len(ranges))], random)


def _place(name: str, kind: Kind, config: Config, random: np.random.Generator) -> int:
    _, low, high = kind.limits(config)
    if name.endswith("stride") or kind is isa.OFFSET:
        high = min(high, 1 << _between(0, _LONGEST_STRIDE_BITS, random))
    return _between(low, high, random)


def _between(low: int, high: int, random: np.random.Generator) -> int:
    return int(random.integers(low, high, endpoint=True))
