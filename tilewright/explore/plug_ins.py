"""Plug-in units in an exploration: sending them to workers, and knowing them again in a study."""

import contextlib
import hashlib
import pickle
from functools import lru_cache

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.plug_ins import REGISTERED
from tilewright.accel.sampling import random_instruction
from tilewright.accel.units.base import Unit
from tilewright.hw_rtl.netlist import plug_in_rtlil

_TIMED_INSTRUCTIONS = 32


def packed(units: tuple[Unit, ...]) -> tuple[bytes, ...]:
    """With their code, since a notebook's units are in no file that a worker could run. One that
    holds something which cannot be pickled is left to `preload`."""
    import cloudpickle  # It comes with Dask, which only running an exploration needs.

    pickles = []
    for unit in units:
        with contextlib.suppress(TypeError, pickle.PicklingError):
            pickles.append(cloudpickle.dumps(unit))
    return tuple(pickles)


def adopt(pickles: tuple[bytes, ...]) -> None:
    """On a worker: register these units, in place of any that an earlier exploration left."""
    REGISTERED.update({unit.name: unit for unit in map(_unpacked, pickles)})


_unpacked = lru_cache(maxsize=64)(pickle.loads)


def unit_digest(unit: Unit, config: Config) -> str:
    """Changes with the unit's RTL, engine, timing or intrinsics, and not with a comment."""
    random = np.random.default_rng(0)
    ops = [
        random_instruction(unit, cls, config, random)
        for cls in unit.instructions
        for _ in range(_TIMED_INSTRUCTIONS)
    ]
    cycles = [unit.checked_cycles(op, config) for op in ops]
    intrinsics = list(map(repr, unit.intrinsics(config)))
    facts = plug_in_rtlil(unit, config), unit.engine, cycles, intrinsics
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
