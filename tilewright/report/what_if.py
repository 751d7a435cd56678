"""Advice that is measured: change the hardware, compile again and simulate."""

from collections.abc import Callable, Iterator

from tilewright.accel.config import Config
from tilewright.accel.dram_config import DEEPEST_QUEUE
from tilewright.accel.dram_timing import bank_timing
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.target import Progress
from tilewright.report.model import ReportData, WhatIf

_NOTABLE_HOST_SHARE = 0.02
_NOTABLE_LATENCY_SHARE = 0.1


def try_changes(
    config: Config,
    baseline: ReportData,
    simulate: Callable[[Config], ReportData],
    progress: Progress | None = None,
) -> list[WhatIf]:
    """The fastest first. `baseline` is the simulator's report for `config` itself."""
    if not baseline.total_cycles:
        raise TilewrightError("no layer runs on the accelerator, so no change to it would matter")
    changes, trials = list(_changes(config, baseline)), []
    for done, (description, keys) in enumerate(changes):
        if progress:
            progress("Trying other hardware", done, len(changes))
        report, energy = simulate(config.override(keys)), baseline.energy_joules_estimate
        # Its cycles are then those of other work, so such a trial says what moved.
        if moved := _host_layers(report) - _host_layers(baseline):
            description += f" (host layers: {moved:+})"
        trial = WhatIf(
            description=description,
            changes=keys,
            total_cycles=report.total_cycles,
            cycle_ratio=report.total_cycles / baseline.total_cycles,
            energy_ratio=report.energy_joules_estimate / energy if energy else 1.0,
            end_to_end_seconds=report.end_to_end_seconds,
            time_ratio=report.end_to_end_seconds / baseline.end_to_end_seconds,
        )
        trials.append(trial)
    return sorted(trials, key=lambda trial: trial.end_to_end_seconds or 0)


def _changes(config: Config, baseline: ReportData) -> Iterator[tuple[str, dict[str, float]]]:
    """Each resource doubled, where the design's limits allow it."""
    now = config.to_dict() | {"vector.lanes": config.lanes}

    def doubled(*keys: str) -> dict[str, float]:
        return {key: 2 * now[key] for key in keys}

    candidates: dict[str, dict[str, float]] = {
        **_memory_changes(config, baseline),
        "twice the array, in rows": doubled("gemm.block_in"),
        "twice the array, in columns and lanes": doubled("gemm.block_out", "vector.lanes"),
        "twice the activation scratchpad": doubled("sram.activation_kib"),
        "twice the weight scratchpad": doubled("sram.weight_kib"),
        "twice the accumulators": doubled("sram.accumulator_kib"),
    }
    if config.gemm.block_out % (2 * config.lanes) == 0:
        candidates["twice the vector lanes"] = doubled("vector.lanes")
    if baseline.seconds < (1 - _NOTABLE_HOST_SHARE) * baseline.end_to_end_seconds:
        candidates["twice the host's clock"] = doubled("host.clock_mhz")
    for description, keys in candidates.items():
        try:
            config.override(keys)
        except TilewrightError:
            continue
        yield description, keys


def _memory_changes(config: Config, baseline: ReportData) -> dict[str, dict[str, float]]:
    dram, device, timing = config.dram, config.dram.device, bank_timing(config)
    wider_bus: dict[str, float] = {"dram.bytes_per_cycle": 2 * dram.bytes_per_cycle}
    changes: dict[str, dict[str, float]]
    if device and timing:
        # Two devices side by side. Of those and the bus, one may be fast enough already.
        wider: dict[str, float] = {}
        if timing.bytes_per_cycle < 2 * dram.bytes_per_cycle:
            wider = {"dram.data_bits": 2 * device.data_bits, "dram.row_bytes": 2 * device.row_bytes}
        if dram.bytes_per_cycle < 2 * timing.bytes_per_cycle:
            wider |= wider_bus
        delays = ("t_cl", "t_rcd", "t_rp")
        changes = {
            "twice the bandwidth": wider,
            "half the latency": {f"dram.{name}": getattr(device, name) // 2 for name in delays},
            "twice the DRAM's banks": {"dram.banks": 2 * device.banks},
        }
    else:
        changes = {
            "twice the bandwidth": wider_bus,
            "half the latency": {"dram.latency": dram.latency // 2},
        }
    if baseline.causes.get("latency", 0) > _NOTABLE_LATENCY_SHARE * baseline.total_cycles:
        more_bursts = 2 * dram.outstanding_bursts
        changes["twice the outstanding bursts"] = {"dram.outstanding_bursts": more_bursts}
        shallow = {name: depth for name, depth in config.queues if 2 * depth <= DEEPEST_QUEUE}
        if shallow:
            changes["twice the queues"] = {f"queues.{x}": 2 * n for x, n in shallow.items()}
    return changes


def _host_layers(report: ReportData) -> int:
    return sum(layer.device == "host" for layer in report.layers)
