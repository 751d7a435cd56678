"""Resources in microseconds, from weights that benchmarks/fit_area.py fits to Yosys."""

import json
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tilewright.accel.config import Config, Units
from tilewright.accel.machine import machine_of
from tilewright.accel.units.base import Unit
from tilewright.hw_rtl.synthesis.features import unit_features
from tilewright.hw_rtl.synthesis.parts import DEFAULT_PART, PARTS, Resources
from tilewright.hw_rtl.synthesis.structures import Features
from tilewright.hw_rtl.synthesis.units import plug_in_label
from tilewright.hw_rtl.synthesis.yosys import synthesize_plug_in

FORMAT_VERSION = 1
FAMILY = "ecp5"
WEIGHTS_FILE = Path(__file__).with_name("area_model.json")


def estimate(config: Config) -> dict[str, Resources]:
    """What `synthesize` would find in each unit."""
    units = {unit: _weigh(features) for unit, features in unit_features(config).items()}
    for unit in machine_of(config).plug_ins:
        sizes = config.gemm.block_in, config.gemm.block_out, config.lanes
        units[plug_in_label(unit)] = _measure(unit, *sizes)
    return units


@lru_cache(maxsize=256)
def _measure(unit: Unit, block_in: int, block_out: int, lanes: int) -> Resources:
    """Nothing is fitted to a plug-in unit, so it is synthesised, once for each width of its ports.
    The other sizes only change the width of its addresses."""
    sizes = {"gemm.block_in": block_in, "gemm.block_out": block_out, "vector.lanes": lanes}
    config = Config(units=Units(), plug_ins=(unit,)).override(sizes)
    return synthesize_plug_in(unit, config, FAMILY)


def lut_equivalents(resources: Resources) -> int:
    """One figure for area. All the DSPs of an ECP5 85F are priced like all its LUTs, and so are
    all its block RAMs. Flip-flops are free, since every LUT comes with one."""
    capacity = PARTS[DEFAULT_PART].capacity
    hard_blocks = resources.dsps / capacity.dsps + resources.brams / capacity.brams
    return resources.luts + round(hard_blocks * capacity.luts)


def hardware_sizes(config: Config) -> dict[str, Any]:
    """The configuration's keys, with the vector unit's lanes as they are built."""
    return config.to_dict() | {"vector.lanes": config.lanes}


def unchecked_sizes(config: Config) -> list[str]:
    """One phrase for each key that is outside the designs on which the model was checked."""
    sizes = hardware_sizes(config)
    return [
        f"{key} = {sizes[key]} (checked {least} to {most})"
        for key, (least, most) in _model()["checked"].items()
        if not least <= sizes[key] <= most
    ]


def _weigh(features: Features) -> Resources:
    return Resources(
        **{
            resource: round(sum(weights.get(name, 0) * count for name, count in features.items()))
            for resource, weights in _model()["weights"].items()
        }
    )


@cache
def _model() -> dict[str, Any]:
    return dict(json.loads(WEIGHTS_FILE.read_text(encoding="utf-8")))
