"""The report's data, which is also its JSON form.

A new field needs a default, since saved reports lack it. A new `Cause` needs a new format version.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

FORMAT_VERSION = 2
"""Version 2 adds a part and a cause for each plug-in unit. A report with none is of version 1."""

UNIT_CATEGORY = re.compile(r"^units\.([a-z][a-z0-9_]*)\Z")
"""A plug-in unit's part of a breakdown, and its cause, go by its configuration key."""

Count = Annotated[int, Field(ge=0, lt=1 << 63)]
Amount = Annotated[float, Field(ge=0, le=1e100)]
Share = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]
"""Text that may come from a file's name, whose stray bytes JSON could not carry."""

_BuiltInCause = Literal[
    "compute",
    "padding",
    "depthwise",
    "vector",
    "pipeline",
    "bandwidth",
    "latency",
    "activation_sram",
    "weight_sram",
    "host",
]
Cause = _BuiltInCause | Annotated[str, Field(pattern=UNIT_CATEGORY)]
"""What a cycle is owed to. `compute` is useful work; `host`, which covers its layers and the
launches, is only ever a bottleneck."""

_NEEDED_KEYS = ("gemm.block_in", "gemm.block_out", "dram.bytes_per_cycle", "dram.latency")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Breakdown(_Record):
    """Cycles, by what the compute engine was doing. Each plug-in unit adds a part."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Count] = Field(init=False)

    useful: Count = 0
    padding: Count = 0
    depthwise: Count = 0
    vector: Count = 0
    pipeline: Count = 0
    waiting_for_weights: Count = 0
    waiting_for_activations: Count = 0
    waiting_for_stores: Count = 0
    waiting_for_instructions: Count = 0

    @model_validator(mode="before")
    @classmethod
    def _without_unknown_keys(cls, parts: Any) -> Any:
        if not isinstance(parts, dict):
            return parts
        known = cls.model_fields
        return {k: n for k, n in parts.items() if k in known or UNIT_CATEGORY.match(k)}

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """All the work, and then the waits."""
        parts = super().__iter__()
        yield from (
            sorted(parts, key=lambda part: part[0].startswith("waiting"))
            if self.model_extra
            else parts
        )

    @property
    def total(self) -> int:
        built_in: int = sum(getattr(self, part) for part in type(self).model_fields)
        return built_in + sum(self.__pydantic_extra__.values())


class EnergyEstimate(_Record):
    """Joules, by where they are spent."""

    array: Amount = 0.0
    vector: Amount = 0.0
    sram: Amount = 0.0
    dram: Amount = 0.0


class SiliconEstimate(_Record):
    """The design as a chip, in the technology of the energy figures."""

    area_mm2: Amount
    logic_mm2: Amount
    sram_mm2: Amount
    logic_nand2: Count
    leakage_watts: Amount
    tops_per_watt: Amount
    """Of this run: two operations for each useful MAC, over its energy and the leakage."""
    on_chip_tops_per_watt: Amount
    """The same without DRAM's energy, as most papers give it."""
    uncounted_units: list[Name]
    """The plug-in units, whose gates and memories are left out."""
    node_nm: Count
    source: Name


class BankReport(_Record):
    """What a banked DRAM did. A burst counts once for each row that it touches."""

    peak_bytes_per_cycle: Annotated[Amount, Field(ge=1e-30)]
    """Of the bus or of the device's pins, whichever is slower."""
    row_hit_rate: Share
    hits: Count
    """The row was open."""
    misses: Count
    """Its bank had no row open."""
    conflicts: Count
    """Its bank had another."""
    activation_cycles: Count
    """How long the misses kept the bus idle. Arithmetic may go on in these four."""
    conflict_cycles: Count
    turnaround_cycles: Count
    refresh_cycles: Count


class LayerReport(_Record):
    name: Name
    ops: list[str]
    device: Literal["accel", "host"]
    macs: Count
    skipped_macs: Count = 0
    """Those of the MACs that a sparse array leaves out. Utilisation counts only the others."""
    cycles: Count = 0
    utilization: Share = 0.0
    bottleneck: Cause
    explanation: str = ""
    """The layer's largest loss, in its own figures."""
    breakdown: Breakdown = Field(default_factory=Breakdown)
    causes: dict[Cause, Count] = {}
    """The same cycles, with the waits shared out among the hardware's limits."""
    roofline_bound: Literal["compute", "memory"] | None = None
    roofline_cycles: Count = 0
    tiling: str = ""
    instructions: Count = 0
    dram_read_bytes: Count = 0
    dram_write_bytes: Count = 0
    reloaded_bytes: Count = 0
    """Read from DRAM again, after the layer had read them once."""
    spilled_bytes: Count = 0
    """Results that go through DRAM between two accelerator layers, written or read here."""
    sram_read_bytes: dict[str, Count] = {}
    sram_write_bytes: dict[str, Count] = {}
    energy_joules_estimate: Amount = 0.0
    reason: str | None = None
    handover_bytes: Count = 0
    """What a host layer reads from and writes to the DRAM that it shares."""
    host_seconds_estimate: Amount = 0.0
    host_seconds_by_operator: dict[Name, Amount] = {}
    """The same time, shared out among the model's own operators that the layer runs."""
    launch_seconds_estimate: Amount = 0.0
    """What starting the accelerator costs, for the first layer of each launch."""

    @property
    def made_macs(self) -> int:
        return max(self.macs - self.skipped_macs, 0)

    @property
    def dram_bytes(self) -> int:
        return self.dram_read_bytes + self.dram_write_bytes

    @model_validator(mode="after")
    def _parts_add_up(self) -> Self:
        if not self.cycles == self.breakdown.total == sum(self.causes.values()):
            raise ValueError("the parts do not add up to the layer's cycles")
        return self


class WhatIf(_Record):
    """One change to the configuration, compiled and simulated."""

    description: str
    changes: dict[str, int | float]
    total_cycles: Count
    cycle_ratio: Amount
    """Its cycles over the simulator's without the change."""
    energy_ratio: Amount
    end_to_end_seconds: Amount | None = None
    time_ratio: Amount | None = None
    """Of the end-to-end times. Reports of the first release have neither."""


class Timeline(_Record):
    """One engine's instructions in order, as columns. Cycles carry on across host layers."""

    layer: list[Count]
    mnemonic: list[str]
    start: list[Count]
    retire: list[Count]
    stalls: list[dict[Name, Count]] = []
    """How long the engine stood idle before each, by what it waited for: an engine, or `fetch`.
    Reports of the first release have none."""

    @model_validator(mode="after")
    def _columns_match(self) -> Self:
        columns = self.layer, self.mnemonic, self.start, self.retire, self.stalls or self.layer
        if len(set(map(len, columns))) > 1:
            raise ValueError("the columns differ in length")
        return self


class Occupancy(_Record):
    """A scratchpad's bytes that are written and still to be read, at evenly spaced cycles."""

    capacity_bytes: Annotated[Count, Field(gt=0)]
    step_cycles: Count
    live_bytes: list[Count]


class Listing(_Record):
    loop_nest: Name
    assembly: str


class Details(_Record):
    """What is too long to work out for every report."""

    listings: list[Listing]
    """One for each layer."""
    engines: dict[str, Timeline]
    occupancy: dict[str, Occupancy]


class _Deferred:
    """Makes a report's details on request. It is no part of the report's value, so it is left
    out of comparisons and pickles."""

    def __init__(self, make: Callable[[], Details] | None = None) -> None:
        self.make = make

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Deferred)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Deferred, ()


class ReportData(_Record):
    """A whole run. `Report` adds the ways to show and to load it."""

    format_version: int = 1
    model: Name
    file: Name = ""
    """The model's file with its folder, since many are called `model.tflite`."""
    device: str
    config: dict[str, Any]
    end_to_end_seconds: Amount = 0.0
    """The accelerator's, the host layers' and the launches' time together."""
    total_cycles: Count
    macs: Count
    skipped_macs: Count = 0
    utilization: Share
    seconds: Amount
    """The accelerator's time, without the host's."""
    host_seconds_estimate: Amount
    launches: Count = 0
    launch_seconds_estimate: Amount = 0.0
    bottleneck: Cause
    breakdown: Breakdown
    causes: dict[Cause, Count]
    dram_read_bytes: Count
    dram_write_bytes: Count
    sram_read_bytes: dict[str, Count] = {}
    sram_write_bytes: dict[str, Count] = {}
    """By scratchpad. Earlier reports have them only for each layer."""
    dram_banks: BankReport | None = None
    """None if `dram.standard` is `fixed`."""
    energy_joules_estimate: Amount
    """The accelerator's and its DRAM traffic's, without the host's."""
    energy: EnergyEstimate
    silicon_estimate: SiliconEstimate | None = None
    """Earlier reports have none, and nor has a run without the accelerator."""
    notes: list[Name]
    what_if: list[WhatIf] = []
    layers: list[LayerReport]
    details: Details | None = Field(default=None, repr=False)
    """Present in a saved report, and after `detailed`."""

    _deferred: _Deferred = PrivateAttr(default_factory=_Deferred)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key, least in (dict.fromkeys(_NEEDED_KEYS, 1) | {"clock_mhz": 1e-100}).items():
            value = self.config.get(key)
            if not isinstance(value, int | float) or not least <= value <= 1e100:
                raise ValueError(f"config needs a positive '{key}'")
        of_layers = sum(layer.cycles for layer in self.layers)
        if not self.total_cycles == of_layers == self.breakdown.total == sum(self.causes.values()):
            raise ValueError("the parts do not add up to total_cycles")
        if self.details:
            named = (max(t.layer, default=-1) for t in self.details.engines.values())
            if not max(named, default=-1) < len(self.layers) == len(self.details.listings):
                raise ValueError("the details are of other layers")
        return self

    @property
    def multipliers(self) -> int:
        return int(self.config["gemm.block_in"] * self.config["gemm.block_out"])

    @property
    def peak_bytes_per_cycle(self) -> float:
        banks, bus_bytes = self.dram_banks, float(self.config["dram.bytes_per_cycle"])
        return banks.peak_bytes_per_cycle if banks else bus_bytes

    def seconds_of(self, cycles: float) -> float:
        return float(cycles / self.config["clock_mhz"] / 1e6)

    def cycles_of(self, seconds: float) -> float:
        return float(seconds * self.config["clock_mhz"] * 1e6)

    def with_details_from(self, make: Callable[[], Details]) -> Self:
        copy = self.model_copy()
        copy._deferred = _Deferred(make)
        return copy

    def detailed(self) -> Self:
        """The report with its timelines and listings."""
        make = self._deferred.make
        return self.model_copy(update={"details": make()}) if make and not self.details else self
