"""What a banked DRAM did over a whole run, and the keys that its standard leaves unused."""

from collections.abc import Sequence

from tilewright.accel.config import Config
from tilewright.accel.dram_config import Dram, unused_keys
from tilewright.accel.dram_timing import peak_bytes_per_cycle
from tilewright.accel.trace import BankCounts, Trace
from tilewright.report.model import BankReport


def bank_report(traces: Sequence[Trace], config: Config) -> BankReport | None:
    of_launches = [trace.banks for trace in traces if trace.banks]
    if not of_launches:
        return None
    counts = BankCounts(*map(sum, zip(*of_launches, strict=True)))
    return BankReport(
        peak_bytes_per_cycle=peak_bytes_per_cycle(config),
        row_hit_rate=counts.hits / (counts.hits + counts.misses + counts.conflicts),
        **counts._asdict(),
    )


def unused_key_notes(dram: Dram) -> list[str]:
    """Such keys are no error, since one file may serve a sweep over the standards."""
    changed = {f"dram.{name}" for name in dram.model_dump(exclude_defaults=True)}
    keys = ", ".join(key for key in unused_keys(dram.standard) if key in changed)
    if not keys:
        return []
    if dram.device:
        return [
            f"{keys} has no effect with dram.standard = {dram.standard}, whose timings give "
            "the latency. To add to it, set dram.controller_latency."
        ]
    return [f"With dram.standard = {dram.standard}, these have no effect: {keys}."]
