"""The accelerator's instructions, declared as intrinsics."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.machine import machine_of
from tilewright.accel.units.base import Unit
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.accelerator.intrinsics import Family, LeftOut
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.tensorize_intrins.accelerator import (
    alu,
    copies,
    depthwise,
    gemm,
    groups,
    moves,
    pools,
    vector,
)

_BUILT_IN: dict[str, Callable[[Config], Iterable[Intrinsic]]] = {
    "array": lambda config: [
        *gemm.intrinsics(config),
        *depthwise.intrinsics(config),
        *groups.intrinsics(config),
    ],
    "pool": pools.intrinsics,
    "elementwise": vector.elementwise_intrinsics,
    "lookup": vector.lookup_intrinsics,
    "move": moves.intrinsics,
    "load": copies.load_intrinsics,
    "store": copies.store_intrinsics,
    "weights": copies.weights_intrinsics,
}
"""Each built-in unit's, in the order of preference."""

_FAMILIES: dict[str, Callable[[Config], Family]] = {"alu": alu.family}


@lru_cache(maxsize=16)
def accelerator_intrinsics(config: Config) -> tuple[Intrinsic, ...]:
    """Those of the units that the design has, plug-ins first. Where two cost the same, the earlier
    is used."""
    machine = machine_of(config)
    built = {unit.name: unit for unit in machine.units}
    owners: dict[str, Unit] = {}
    found = []
    for unit in (*machine.plug_ins, *(built[name] for name in _BUILT_IN if name in built)):
        for intrinsic in _intrinsics_of(unit, config):
            if intrinsic.name in owners:
                raise TilewrightError(
                    f"the unit '{owners[intrinsic.name].name}' has an intrinsic called "
                    f"'{intrinsic.name}', and that name is taken by the unit '{unit.name}'"
                )
            owners[intrinsic.name] = unit
            found.append(intrinsic)
    return tuple(found)


def accelerator_families(config: Config) -> tuple[Family, ...]:
    return tuple(f for unit in machine_of(config).units for f in _families_of(unit, config))


def absent_intrinsics(config: Config) -> LeftOut:
    return {
        unit.key: (*_intrinsics_of(unit, config), *_families_of(unit, config))
        for unit in machine_of(config).left_out
    }


def _families_of(unit: Unit, config: Config) -> list[Family]:
    return [_FAMILIES[unit.name](config)] if unit.name in _FAMILIES else []


@lru_cache(maxsize=128)
def _intrinsics_of(unit: Unit, config: Config) -> tuple[Intrinsic, ...]:
    declared = _BUILT_IN.get(unit.name, unit.intrinsics)(config)
    listed = tuple(declared) if isinstance(declared, Iterable) else (declared,)
    if not all(isinstance(intrinsic, Intrinsic) for intrinsic in listed):
        raise TilewrightError(
            f"the `intrinsics` of the unit '{unit.name}' should give a list of Intrinsic objects"
        )
    return listed if unit.name in _BUILT_IN else tuple(map(_with_whole_sums, listed))


def _with_whole_sums(intrinsic: Intrinsic) -> Intrinsic:
    """A plug-in unit has no port to the accumulators, where a partial sum would wait."""
    how = intrinsic.implementation
    if intrinsic.reduction is None or not isinstance(how, Instructions):
        return intrinsic
    return replace(intrinsic, implementation=replace(how, splits_sums=False))
