"""The keys of the memory channel, and of the queues that feed it."""

from typing import Annotated, Any, Self, TypeAlias, TypeVar

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from tilewright.accel.config_section import ANY_CASE, Section, power_of_two
from tilewright.accel.dram_standards import FIXED, STANDARDS, Device

AUTO = "auto"
"""The value of a device's key that follows `dram.standard`. Files and reports keep the word, so
that another standard brings its own timings to every key that the user has not set."""

_NAMES = (FIXED, *STANDARDS)
_MOST_CLOCKS = 10**6
LEAST_MHZ, MOST_MHZ = 1, 10_000
"""Of both clocks beside a banked DRAM, whose model counts whole picoseconds."""


def _none_if_auto(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number or '{AUTO}'")
    return None if value == AUTO else value


def _known_standard(value: Any) -> Any:
    if value not in _NAMES:
        raise ValueError(f"should be one of {', '.join(_NAMES)}")
    return value


_T = TypeVar("_T")
_OrAuto: TypeAlias = Annotated[
    _T | None,
    BeforeValidator(_none_if_auto),
    ANY_CASE,
    PlainSerializer(lambda value: AUTO if value is None else value),
]
_Clocks: TypeAlias = _OrAuto[Annotated[int, Field(ge=0, le=_MOST_CLOCKS)]]
_Megahertz: TypeAlias = _OrAuto[Annotated[float, Field(ge=LEAST_MHZ, le=MOST_MHZ)]]


def _auto(description: str) -> Any:
    return Field(default=None, description=description)


class Dram(Section):
    """The one memory channel, shared by reads and writes. "auto" is the standard's value.
    Keys that begin with t_ are in clocks of the device."""

    bytes_per_cycle: Annotated[int, power_of_two(2, 128)] = Field(
        default=8, description="bus width: a power of two from 2 to 128"
    )
    outstanding_bursts: int = Field(
        default=8, ge=1, le=64, description="bursts that DRAM has taken and not finished: 1 to 64"
    )
    standard: Annotated[str, BeforeValidator(_known_standard), ANY_CASE] = Field(
        default=FIXED, description=", ".join(_NAMES)
    )
    latency: int = Field(
        default=32,
        ge=1,
        le=1000,
        description="if fixed, cycles from a burst's address to its first beat: 1 to 1000",
    )
    controller_latency: int = Field(
        default=0, ge=0, le=1000, description="otherwise, cycles added to the device's: 0 to 1000"
    )
    bank_change_cycles: int = Field(
        default=0, ge=0, le=1000, description="the controller's pause between banks: 0 to 1000"
    )
    clock_mhz: _Megahertz = _auto("the device's own clock")
    data_bits: _OrAuto[Annotated[int, power_of_two(8, 1024)]] = _auto("its data pins")
    data_rate: _OrAuto[Annotated[int, power_of_two(1, 8)]] = _auto("transfers in a clock")
    burst_length: _OrAuto[Annotated[int, power_of_two(1, 64)]] = _auto("transfers for a command")
    banks: _OrAuto[Annotated[int, power_of_two(1, 64)]] = _auto("each keeps one row open")
    row_bytes: _OrAuto[Annotated[int, power_of_two(128, 65536)]] = _auto("rows go round the banks")
    t_cl: _Clocks = _auto("from a read to its data")
    t_cwl: _Clocks = _auto("from a write to its data")
    t_rcd: _Clocks = _auto("from activating a row to reading or writing it")
    t_rp: _Clocks = _auto("from closing a row to activating another in its bank")
    t_ras: _Clocks = _auto("from activating a row to closing it")
    t_rtp: _Clocks = _auto("from a read to closing its row")
    t_wr: _Clocks = _auto("from the end of a write's data to closing its row")
    t_wtr: _Clocks = _auto("from the end of a write's data to a read")
    t_rtw: _Clocks = _auto("from the end of a read's data to a write's data")
    t_ccd: _Clocks = _auto("from one read or write to the next")
    t_rrd: _Clocks = _auto("from one activation to the next")
    t_faw: _Clocks = _auto("the least time for four activations")
    t_rfc: _Clocks = _auto("the length of a refresh")
    t_refi: _Clocks = _auto("from one refresh to the next; 0 for none")

    @property
    def device(self) -> Device | None:
        """The standard's, with the keys that are set. `fixed` has none."""
        if self.standard == FIXED:
            return None
        return STANDARDS[self.standard]._replace(**self.device_keys)

    @property
    def device_keys(self) -> dict[str, Any]:
        """Those that are set, with their values."""
        return {
            name: value for name in Device._fields if (value := getattr(self, name)) is not None
        }

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if (device := self.device) and (found := _contradiction(device)):
            names, reason = found
            own = self.device_keys
            values = (
                f"dram.{name} = {getattr(device, name)}"
                + ("" if name in own else f" (from {self.standard})")
                for name in sorted(names, key=lambda name: name not in own)
            )
            raise ValueError(f"{', '.join(values)}: {reason}")
        return self


def unused_keys(standard: str) -> list[str]:
    """Those that have no effect with it."""
    of_controller = "controller_latency", "bank_change_cycles"
    names = (*Device._fields, *of_controller) if standard == FIXED else ("latency",)
    return [f"dram.{name}" for name in names]


def _contradiction(device: Device) -> tuple[tuple[str, ...], str] | None:
    """Keys that no device can have together, and why."""
    if device.burst_length < device.data_rate:
        return ("burst_length", "data_rate"), "a command should move data for at least a clock"
    if device.access_bytes > device.row_bytes:
        reason = f"a command moves {device.access_bytes} bytes, which is more than a row"
        return ("row_bytes", "burst_length", "data_bits"), reason
    if device.t_ccd < device.access_clocks:
        reason = f"t_ccd should be at least the {device.access_clocks} clocks of a command's data"
        return ("t_ccd", "burst_length", "data_rate"), reason
    if device.t_ras < device.t_rcd:
        return ("t_ras", "t_rcd"), "t_ras should be at least t_rcd, or a row closes before its use"
    if 0 < device.t_faw < device.t_rrd:
        return ("t_faw", "t_rrd"), "t_faw covers four activations, so should be 0 or at least t_rrd"
    if 0 < device.t_refi <= device.t_rp + device.t_rfc + device.t_ras:
        reason = "t_refi should be more than the other three together, or DRAM only refreshes"
        return ("t_refi", "t_rfc", "t_rp", "t_ras"), reason
    return None


DEEPEST_QUEUE = 64
_Depth: TypeAlias = Annotated[int, Field(ge=1, le=DEEPEST_QUEUE)]


class Queues(Section):
    """How many instructions can wait in front of each engine, from 1 to 64."""

    fetch: _Depth = Field(default=4, description="words requested and not dispatched")
    load: _Depth = Field(default=8, description="loads of activations")
    weights: _Depth = Field(default=8, description="loads of weights and parameters")
    store: _Depth = Field(default=8, description="stores")
    compute: _Depth = Field(default=8, description="also that of a plug-in unit's engine")

    def depth(self, engine: str) -> int:
        own = {"load": self.load, "weights": self.weights, "store": self.store}
        return own.get(engine, self.compute)
