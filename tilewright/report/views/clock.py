"""One axis of time for the accelerator's cycles, the host's layers and the launches."""

from typing import NamedTuple

from tilewright.report.model import ReportData


class Placed(NamedTuple):
    """Where a layer lies, in cycles of the accelerator's clock since the run began."""

    launch: float
    """When its launch begins. That is `start` for all but the first layer of a launch."""
    start: float
    stop: float
    offset: float
    """What to add to the accelerator's own count, which stands still while the host works."""


def place_layers(report: ReportData) -> list[Placed]:
    placed, cycles, offset = [], 0, 0.0
    for layer in report.layers:
        launch = cycles + offset
        offset += report.cycles_of(layer.launch_seconds_estimate)
        start = cycles + offset
        cycles += layer.cycles
        offset += report.cycles_of(layer.host_seconds_estimate)
        placed.append(Placed(launch, start, cycles + offset, offset))
    return placed
