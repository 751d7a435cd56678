"""A compiled model on a board: its firmware's data, and its runs there against the report."""

import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.boards import Board
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.host.cost import uses_floats
from tilewright.compiler.target import Progress
from tilewright.hw_rtl.soc.firmware import RESERVED_BYTES, TRIPLE, Model, Sample
from tilewright.hw_rtl.soc.measure import Cycles, Run, measure
from tilewright.modules.module import Inputs, Module
from tilewright.report.report import Report
from tilewright.report.units import bytes_text
from tilewright.report.views.wording import printable
from tilewright.runtime.devices import simulate
from tilewright.runtime.executor import cut_to_length
from tilewright.runtime.samples import join_outputs, split_samples

_PATIENCE = 100
"""A run may take this many times its prediction, since the host's share is only an estimate."""
_CHECKING_CYCLES_PER_BYTE, _STARTING_CYCLES = 100, 20_000_000
"""Generous bounds on the firmware's own work."""
_ROUNDING_SHARE = 0.05
"""Of an output's largest value. The system's C library rounds `exp` and the like in its own way,
which can move a quantised value by a step, and later layers enlarge that."""


class Simulation(NamedTuple):
    outputs: dict[str, NDArray[Any]]
    runs: list[Cycles]
    """One for each sample, and one for the first again."""
    largest_difference: float
    """Of any output from the simulator's. Only floats on the host can make it other than 0."""


class OnBoard:
    def __init__(
        self, module: Module, board: Board, inputs: Inputs | None, progress: Progress
    ) -> None:
        self._module, self._board = module, board
        program, graph = module.program, module.source.graph
        self._check_room(program.dram_bytes)
        given = random_sample(graph) if inputs is None else inputs
        self._samples, self._padding = split_samples(given, graph, module.source.batch)
        progress("Cross-compiling the model", 0, 1)
        with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
            header = module.save_object(Path(scratch, "net.o"), TRIPLE, in_place=True)
            model = Model(
                object_code=header.with_suffix(".o").read_bytes(),
                header=header.read_text(encoding="utf-8"),
                is_accelerated=bool(program.segments),
                has_state=bool(program.state),
                input_bytes=[port.value.size_bytes for port, _ in program.inputs],
                output_bytes=[port.value.size_bytes for port, _ in program.outputs],
                samples=(),
                name=printable(graph.name),
            )
        self._check_room(len(model.object_code), model.bytes_for(len(self._samples)))
        device = simulate(module.config)
        self._expected = module.fresh_executor().run_all(self._samples, device, progress)
        self.model = model._replace(samples=[*map(self._sample, self._samples, self._expected)])

    @cached_property
    def report(self) -> Report:
        """The ordinary one, for the first sample."""
        return self._module.report_at(self._samples[0], "sim")

    @property
    def predicted(self) -> Cycles:
        report = self.report
        cycles = report.end_to_end_seconds * self._module.config.clock_mhz * 1e6
        return Cycles(report.total_cycles, round(cycles))

    def simulate(self, progress: Progress) -> Simulation:
        module, output_bytes = self._module, sum(self.model.output_bytes)
        patience = _PATIENCE * self.predicted.end_to_end_cycles
        patience += _CHECKING_CYCLES_PER_BYTE * output_bytes + _STARTING_CYCLES
        runs = measure(self._board, module.config, self.model, patience, progress)
        *results, again = map(self._outputs, runs)
        if _largest_difference(again, results[0]):
            raise TilewrightError("the system gave other outputs when it ran a sample again")
        difference = max(map(_largest_difference, results, self._expected))
        host_layers = (layer for layer in module.program.layers if layer.device == "host")
        may_round = any(uses_floats(layer.kernel) for layer in host_layers)
        if difference and not (may_round and all(map(_is_near, results, self._expected))):
            raise TilewrightError(
                f"the system's outputs differ from the simulator's, by up to {difference:g}"
            )
        outputs = join_outputs(results, self._padding, module.source.batch)
        return Simulation(outputs, [run.cycles for run in runs], difference)

    def _sample(self, inputs: Mapping[str, Any], expected: Mapping[str, Any]) -> Sample:
        """An output that only gives another's length is not among those expected."""
        program = self._module.program
        return Sample(
            [inputs[port.name].tobytes() for port, _ in program.inputs],
            [b"" if p.length_of else expected[p.name].tobytes() for p, _ in program.outputs],
        )

    def _outputs(self, run: Run) -> dict[str, NDArray[Any]]:
        ports = [port for port, _ in self._module.program.outputs]
        arrays = {
            port.name: np.frombuffer(data, port.value.dtype).reshape(port.value.shape)
            for port, data in zip(ports, run.outputs, strict=True)
        }
        return cut_to_length(arrays, ports)

    def _check_room(self, model_bytes: int, samples_bytes: int = 0) -> None:
        room_bytes = self._board.chip.size_bytes - RESERVED_BYTES
        has = f"{self._board.name} has {bytes_text(room_bytes)} of DRAM free"
        if model_bytes > room_bytes:
            raise TilewrightError(
                f"the model's weights and tensors take {bytes_text(model_bytes)}, and {has}. "
                "Choose a smaller model, or a board with more."
            )
        if model_bytes + samples_bytes > room_bytes:
            raise TilewrightError(
                f"the model takes {bytes_text(model_bytes)} and the inputs and outputs of its "
                f"{len(self._samples):,} runs take {bytes_text(samples_bytes)}, and {has}. Give "
                "fewer samples, or choose a board with more."
            )


def _is_near(found: Mapping[str, Any], expected: Mapping[str, Any]) -> bool:
    for name, wanted in expected.items():
        peak = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        step = np.issubdtype(wanted.dtype, np.integer)
        if _largest_difference(found, {name: wanted}) > max(_ROUNDING_SHARE * peak, step):
            return False
    return True


def _largest_difference(found: Mapping[str, Any], expected: Mapping[str, Any]) -> float:
    """NaN equals NaN, and is infinitely far from a number, as are arrays of other shapes."""
    largest = 0.0
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            return np.inf
        differs = (found[name] != wanted) & ~(np.isnan(found[name]) & np.isnan(wanted))
        gaps = np.abs(found[name][differs].astype(float) - wanted[differs].astype(float))
        largest = max(largest, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
    return float(largest)
