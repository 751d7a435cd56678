"""The designs to choose from, and the limits that they must meet."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.accel.config import Config, unknown_key
from tilewright.accel.config_file import flatten, read_toml
from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.accel.plug_ins import KEY_PREFIX
from tilewright.compiler.checks import checked
from tilewright.files import PathLike
from tilewright.hw_rtl.synthesis.area_model import FAMILY
from tilewright.hw_rtl.synthesis.parts import Part, Resources, find_part

Value = int | float | str
Overrides = dict[str, Value]

_EXAMPLE = '"gemm.block_in" = [8, 16, 32]'
_LIMIT_KEYS = ("limits.part", "limits.sram_kib")


def sram_kib(config: Config) -> int:
    sram = config.sram
    return sram.activation_kib + sram.weight_kib + sram.accumulator_kib + sram.parameter_kib


@dataclass(frozen=True)
class Limits:
    part: Part | None = None
    sram_kib: float | None = None

    def breach(self, config: Config, resources: Resources) -> str | None:
        if self.sram_kib is not None and sram_kib(config) > self.sram_kib:
            return f"has {sram_kib(config):,} KiB of SRAM, and the limit is {self.sram_kib:,}"
        if self.part and (shortfalls := self.part.shortfalls(resources)):
            return f"does not fit {self.part.name}: needs {', '.join(shortfalls)}"
        return None


@dataclass(frozen=True)
class Space:
    """Every combination of some keys' values. Designs are numbered, and since keys and values are
    sorted, the order that a file gives them in does not change the numbers."""

    values: dict[str, tuple[Value, ...]]
    limits: Limits = field(default_factory=Limits)

    @classmethod
    @checked
    def load(cls, source: PathLike | Mapping[str, Any]) -> Space:
        """From a TOML file, or from a mapping of the same shape: `{"space": {...}}`."""
        if isinstance(source, Mapping):
            return cls._parse(flatten(source))
        table = read_toml(source)
        try:
            return cls._parse(table)
        except TilewrightError as error:
            raise TilewrightError(f"{os.fspath(source)}: {error}") from None

    @classmethod
    def _parse(cls, table: dict[str, Any]) -> Space:
        known, values = Config().to_dict(), {}
        for entry, given in sorted(table.items()):
            key = entry.removeprefix("space.")
            if entry in known:
                raise TilewrightError(f"key '{key}' belongs under a line that reads [space]")
            if key != entry and key in known:
                values[key] = _choices(key, given, takes_names=isinstance(known[key], str))
            elif key != entry:
                raise unknown_key(key, known)
            elif entry not in _LIMIT_KEYS:
                choices = [*(f"space.{k}" for k in known), *_LIMIT_KEYS]
                raise TilewrightError(f"unknown key '{key}'.{did_you_mean(key, choices)}")
        if not values:
            raise TilewrightError(f"there is nothing to vary. Write [space], then {_EXAMPLE}")
        return cls(values).limited(*map(table.get, _LIMIT_KEYS))

    def limited(self, part: str | None = None, sram_kib: float | None = None) -> Space:
        """A copy in which the limits that are given replace the present ones."""
        budget = self.limits.sram_kib if sram_kib is None else _number("limits.sram_kib", sram_kib)
        if budget is not None and budget <= 0:
            raise TilewrightError(f"limits.sram_kib = {budget}: should be greater than 0")
        chosen = self.limits.part if part is None else find_part(str(part))
        if chosen and chosen.family != FAMILY:
            raise TilewrightError(
                f"limits.part = '{chosen.name}': areas are modelled for {FAMILY} parts. Explore "
                f"without it, then check a design with `tilewright synth --part {chosen.name}`."
            )
        return Space(self.values, Limits(chosen, budget))

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values()))

    def overrides(self, design: int) -> Overrides:
        chosen = {}
        for key, values in reversed(self.values.items()):
            design, position = divmod(design, len(values))
            chosen[key] = values[position]
        return dict(reversed(chosen.items()))

    def design(self, positions: Mapping[str, int]) -> int:
        """The number of the design that takes the value at each key's position."""
        number = 0
        for key, values in self.values.items():
            number = number * len(values) + positions[key]
        return number


def _choices(key: str, given: Any, takes_names: bool) -> tuple[Value, ...]:
    """Numbers in order, and then names."""
    listed = given if isinstance(given, list | tuple | range) else [given]
    if not listed:
        raise TilewrightError(f"{key} has no values. List some, as in {_EXAMPLE}")
    if key.startswith(KEY_PREFIX):
        # A design's values are numbers, so a unit is left out at 0 and built at 1.
        listed = [int(Config().override({key: value}).to_dict()[key]) for value in listed]
    values = {_name_or_number(key, v) if takes_names else _number(key, v) for v in listed}
    return tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))


def _name_or_number(key: str, value: Any) -> Value:
    """A name is checked now, since a misspelt one would leave out a whole slice of the space."""
    with contextlib.suppress(TilewrightError):
        return _number(key, value)
    return str(Config().override({key: value}).to_dict()[key])


def _number(key: str, value: Any) -> int | float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise TilewrightError(f"{key}: {value!r} is not a number")
    return int(number) if number.is_integer() else number
