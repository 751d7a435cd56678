"""The description of one accelerator, shared by the compiler, the simulator and the RTL."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, ValidationError, model_validator

from tilewright.accel.config_file import flatten, read_overrides
from tilewright.accel.config_section import ANY_CASE, Section, multiple_of, power_of_two
from tilewright.accel.dram_config import LEAST_MHZ, MOST_MHZ, Dram, Queues
from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.accel.plug_ins import HOW_TO_REGISTER, KEY_PREFIX, REGISTERED
from tilewright.accel.presets import PRESETS, keys_that_follow

PARAMETER_BYTES = 12
"""One output channel's record: bias, multiplier and shift, each a little-endian int32."""
SUM_BYTES = 4

_LONGEST_SIDE = 128
_Side: TypeAlias = Annotated[int, multiple_of(4, _LONGEST_SIDE)]
_LEAST_ROWS = 4
_LEAST_PARAMETER_ROWS = 2


class Gemm(Section):
    """The int8 multiplier array."""

    block_in: _Side = Field(
        default=16, description="inputs reduced per cycle: a multiple of 4, up to 128"
    )
    block_out: _Side = Field(
        default=16, description="output channels per cycle: a multiple of 4, up to 128"
    )
    dataflow: Annotated[Literal["broadcast", "systolic"], ANY_CASE] = Field(
        default="broadcast", description="broadcast, or systolic: the weights stay in the array"
    )
    sparsity: Annotated[Literal["none", "2:4"], ANY_CASE] = Field(
        default="none", description="none, or 2:4: skip two zeros in every four weights"
    )

    @model_validator(mode="after")
    def _is_one_array(self) -> Self:
        if self.is_systolic and self.is_sparse:
            raise ValueError(
                "gemm.dataflow = 'systolic' cannot go with gemm.sparsity = '2:4': only the "
                "broadcast array skips zeros. Leave one of the two at its default."
            )
        return self

    @property
    def is_systolic(self) -> bool:
        return self.dataflow == "systolic"

    @property
    def is_sparse(self) -> bool:
        return self.sparsity == "2:4"


class Vector(Section):
    """The unit that requantises results and does elementwise work."""

    lanes: _Side = Field(
        default=16, description="results per cycle, at most: a multiple of 4, up to 128"
    )


class Units(Section):
    """The units that can be left out. Their work then runs elsewhere, with the same bits."""

    model_config = ConfigDict(extra="allow")  # Each plug-in unit adds a key.
    __pydantic_extra__: dict[str, bool] = Field(init=False)

    pool: bool = Field(default=True, description="maximum and average pooling, and means")
    elementwise: bool = Field(default=True, description="add, subtract, multiply and PReLU")
    lookup: bool = Field(default=True, description="unary functions, through a table")
    move: bool = Field(default=True, description="concatenation, slices, pads and transposes")
    alu: bool = Field(default=True, description="other integer arithmetic: softmax, norms, int16")
    line_buffers: bool = Field(default=True, description="faster depthwise convolutions")
    unpacker: bool = Field(default=True, description="weights that are compressed in DRAM")


def _registered_units() -> tuple[Any, ...]:
    return tuple(REGISTERED[name] for name in sorted(REGISTERED))


def _all_units() -> Units:
    return Units.model_validate(dict.fromkeys(sorted(REGISTERED), True))


def least_scratchpads(rows: int, columns: int) -> dict[str, int]:
    """The values of the `sram` keys that hold a few rows of an array of this size."""
    least_bytes = {
        "weight_kib": _LEAST_ROWS * rows * columns,
        "accumulator_kib": _LEAST_ROWS * columns * SUM_BYTES,
        "parameter_kib": _LEAST_PARAMETER_ROWS * columns * PARAMETER_BYTES,
    }
    return {name: math.ceil(size / 1024) for name, size in least_bytes.items()}


class Sram(Section):
    """The scratchpads."""

    activation_kib: int = Field(
        default=256, ge=16, le=4096, description="layer inputs and outputs: 16 to 4096"
    )
    activation_banks: Annotated[int, power_of_two(4, 16)] = Field(
        default=8, description="banks with one read and one write port each: 4, 8 or 16"
    )
    weight_kib: int = Field(default=128, ge=16, le=4096, description="weight tiles: 16 to 4096")
    accumulator_kib: int = Field(
        default=32, ge=1, le=1024, description="int32 partial sums of split reductions: 1 to 1024"
    )
    parameter_kib: int = Field(
        default=24, ge=2, le=1024, description="per-channel bias, multiplier and shift: 2 to 1024"
    )


class Fpga(Section):
    """How the design is fitted to a part. Neither programs nor cycles depend on it."""

    array_dsps: int = Field(
        default=_LONGEST_SIDE**2,
        ge=0,
        description="multipliers of the array in DSP blocks, at most; the others are made of LUTs",
    )


class Host(Section):
    """The core that starts the accelerator and runs what it cannot.
    Only `offload` changes the program; the others affect estimates."""

    clock_mhz: float = Field(default=1000.0, gt=0, description="clock of the host core")
    operations_per_cycle: float = Field(
        default=2.0, gt=0, description="scalar operations that it sustains per cycle"
    )
    core: Annotated[Literal["application", "rv32im"], ANY_CASE] = Field(
        default="application", description="application, or rv32im: floats are in software"
    )
    launch_cycles: int = Field(
        default=2000, ge=0, le=10**12, description="to start the accelerator and take its interrupt"
    )
    cache_cycles_per_kib: int = Field(
        default=128, ge=0, le=10**9, description="to flush or invalidate what a launch hands over"
    )
    copy_cycles_per_kib: int = Field(
        default=0, ge=0, le=10**9, description="to copy a run's inputs in and its outputs out"
    )
    offload: Annotated[Literal["auto", "all"], ANY_CASE] = Field(
        default="auto", description="auto leaves it light work at a model's edge; all does not"
    )


class Energy(Section):
    """Costs per access, in picojoules. They only affect the energy estimate.
    The defaults are 45 nm figures from M. Horowitz, "Computing's Energy Problem", ISSCC 2014."""

    mac_pj: float = Field(
        default=0.3, ge=0, le=1e9, description="an 8-bit multiply and a 32-bit add"
    )
    vector_pj: float = Field(
        default=3.2, ge=0, le=1e9, description="one rescale: a 32-bit multiply and add"
    )
    sram_pj_per_byte: float = Field(
        default=1.25, ge=0, le=1e9, description="in 8 KiB; grows with the square root of the size"
    )
    dram_pj_per_byte: float = Field(
        default=162.5, ge=0, le=1e9, description="a byte read or written, interface included"
    )


class Config(Section):
    """One accelerator. Start from `Config.load` and change keys with `override`."""

    __slots__ = ("_hash",)

    clock_mhz: float = Field(default=100.0, gt=0, description="turns cycles into time")
    gemm: Gemm = Field(default_factory=Gemm)
    vector: Vector = Field(default_factory=Vector)
    units: Units = Field(default_factory=_all_units)
    sram: Sram = Field(default_factory=Sram)
    dram: Dram = Field(default_factory=Dram)
    queues: Queues = Field(default_factory=Queues)
    fpga: Fpga = Field(default_factory=Fpga)
    host: Host = Field(default_factory=Host)
    energy: Energy = Field(default_factory=Energy)
    plug_ins: tuple[Any, ...] = Field(default_factory=_registered_units, exclude=True, repr=False)
    """The users' units that it has keys for, built or not, as they were when it was made."""

    @model_validator(mode="after")
    def _feeds_its_array(self) -> Self:
        rows, columns = self.gemm.block_in, self.gemm.block_out
        for name, least in least_scratchpads(rows, columns).items():
            if (kib := getattr(self.sram, name)) < least:
                raise ValueError(
                    f"sram.{name} = {kib}: should be at least {least} for an array of "
                    f"gemm.block_in = {rows} by gemm.block_out = {columns}"
                )
        return self

    @model_validator(mode="after")
    def _can_time_its_dram(self) -> Self:
        if self.dram.device and not LEAST_MHZ <= self.clock_mhz <= MOST_MHZ:
            raise ValueError(
                f"clock_mhz = {self.clock_mhz:g}: with dram.standard = {self.dram.standard}, it "
                f"should be from {LEAST_MHZ} to {MOST_MHZ}"
            )
        return self

    @classmethod
    def load(cls, source: str | os.PathLike[str] = "default") -> Config:
        """A preset by name, or a TOML file of the keys that differ from `default`."""
        if isinstance(source, str) and source.strip().lower() in PRESETS:
            return _preset(cls, source.strip().lower(), _registered_units())
        if not isinstance(source, str | os.PathLike):
            raise TilewrightError(f"Config.load takes a preset's name or a path, not {source!r}")
        overrides = read_overrides(source, presets=PRESETS)
        try:
            return cls().override(overrides)
        except TilewrightError as error:
            raise TilewrightError(f"{os.fspath(source)}: {error}") from None

    @classmethod
    def from_dict(cls, keys: Mapping[str, Any]) -> Config:
        """The design that `to_dict` was called on. Plug-in units that it did not build are left
        out, and those that it built must be registered."""
        base = cls().override({KEY_PREFIX + name: False for name in REGISTERED})
        known, wanted = base.to_dict(), {}
        for key, value in keys.items():
            if key in known or not key.startswith(KEY_PREFIX):
                wanted[key] = value
            elif value:
                raise TilewrightError(
                    f"it needs the unit '{key.removeprefix(KEY_PREFIX)}', which is not registered. "
                    + HOW_TO_REGISTER
                )
        return base.override(wanted)

    def __hash__(self) -> int:
        """Kept, since caches that are keyed by a design ask thousands of times in a compile."""
        if not hasattr(self, "_hash"):
            object.__setattr__(self, "_hash", hash(tuple(vars(self).values())))
        return self._hash  # type: ignore[attr-defined, no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names its plug-in units, as a file does."""
        return Config.from_dict, (self.to_dict(),)

    def with_registered_units(self) -> Config:
        """A copy that has the plug-in units as they are registered now."""
        if self.plug_ins == _registered_units():
            return self
        current = Config()
        known = current.to_dict()
        return current.override({k: v for k, v in self.to_dict().items() if k in known})

    def override(self, changes: Mapping[str, Any]) -> Config:
        """A copy with some keys changed, such as `{"dram.latency": 100}`. On a board, the
        keys that are not given follow a new clock or a new DRAM standard."""
        if not isinstance(changes, Mapping):
            raise TilewrightError(f"override takes a dict of values by key, not {changes!r}")
        changed = self._with_keys(changes)
        if (changed.clock_mhz, changed.dram.standard) == (self.clock_mhz, self.dram.standard):
            return changed
        following = keys_that_follow(self.to_dict(), changed.to_dict())
        return self._with_keys(following | flatten(changes)) if following else changed

    def _with_keys(self, changes: Mapping[str, Any]) -> Config:
        known, nested = self.to_dict(), self.model_dump()
        plug_ins = {unit.name: unit for unit in self.plug_ins}
        for key, value in flatten(changes).items():
            section, _, name = key.rpartition(".")
            is_switch = f"{section}." == KEY_PREFIX
            if is_switch and name in REGISTERED:
                plug_ins.setdefault(name, REGISTERED[name])
            elif key not in known:
                raise unknown_key(key, known)
            if isinstance(value, bool) and not is_switch and not isinstance(known[key], str):
                raise TilewrightError(f"{key} = {str(value).lower()}: should be a number")
            (nested[section] if section else nested)[name] = value
        nested["plug_ins"] = tuple(plug_ins[name] for name in sorted(plug_ins))
        try:
            return Config.model_validate(nested)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if key not in known:  # Keys contradict each other, and the reason names them.
                raise TilewrightError(reason) from None
            reason = "should be true or false" if key.startswith(KEY_PREFIX) else reason
            raise TilewrightError(f"{key} = {problem['input']!r}: {reason}") from None

    def to_dict(self) -> dict[str, Any]:
        """Every key, dotted, with its value."""
        keys = flatten(self.model_dump())
        for unit in self.plug_ins:
            keys.setdefault(KEY_PREFIX + unit.name, True)
        return keys

    @property
    def has_line_buffers(self) -> bool:
        """They feed several rows at once, which only the broadcast array can take."""
        return self.units.line_buffers and not self.gemm.is_systolic

    @property
    def multipliers(self) -> int:
        return self.gemm.block_in * self.gemm.block_out

    @property
    def lut_multipliers(self) -> int:
        """Those of the array that get no DSP block."""
        return max(self.multipliers - self.fpga.array_dsps, 0)

    @property
    def lanes(self) -> int:
        """The vector lanes that are built: a power of two, so that lanes fold in halves, and one
        that takes the array's `block_out` results in equal parts."""
        return math.gcd(2 ** int(math.log2(self.vector.lanes)), self.gemm.block_out)


@lru_cache(maxsize=16)
def _preset(cls: type[Config], name: str, registered_units: tuple[Any, ...]) -> Config:
    """One object for each, which caches then recognise without comparing every key."""
    return cls().override(PRESETS[name])


def unknown_key(key: str, known: Iterable[str]) -> TilewrightError:
    if not key.startswith(KEY_PREFIX):
        return TilewrightError(f"unknown key '{key}'.{did_you_mean(key, known)}")
    name = key.removeprefix(KEY_PREFIX)
    units = [k.removeprefix(KEY_PREFIX) for k in known if k.startswith(KEY_PREFIX)]
    return TilewrightError(
        f"unknown key '{key}': the units that can be left out are {', '.join(units)}. "
        f"If '{name}' is a plug-in unit, it is not registered. {HOW_TO_REGISTER}"
    )
