"""A compiled model, and the result of running it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import ISA_VERSION
from tilewright.accel.trace import Trace
from tilewright.collector import collecting_rarely
from tilewright.compiler.checks import checked
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.program import Program
from tilewright.compiler.target import Progress, Target
from tilewright.files import PathLike, atomic_writer
from tilewright.modules.ranges import Ranges
from tilewright.modules.source import Source, Stamp, check_device
from tilewright.report import Report, WhatIf, build_report
from tilewright.runtime.devices import Rtl, simulate, simulated_traces
from tilewright.runtime.samples import RANDOM_NOTE, input_arrays, join_outputs, split_samples

if TYPE_CHECKING:
    from tilewright.compiler.quantize.post_training import LayerError
    from tilewright.runtime.executor import Executor

Inputs = ArrayLike | Mapping[str, ArrayLike]

_SIZES_KEPT = 8
"""Programs for the sizes that ran most recently. Each holds its own copy of the weights."""


def object_header_path(path: PathLike) -> Path:
    if Path(path).suffix != ".o":
        raise TilewrightError(f"{path}: a triple gives an object file, so the name must end in .o")
    return Path(path).with_suffix(".h")


@dataclass(frozen=True)
class Result:
    outputs: dict[str, NDArray[Any]]
    """Under the model's names and in its order, samples concatenated on the first axis."""
    report: Report


class Module:
    """A model compiled for one accelerator. Get one from `compile` or `load`."""

    def __init__(
        self,
        source: Source,
        program: Program,
        target: Target,
        threads: int,
        recompile: Callable[[Source], Module],
    ) -> None:
        """`recompile` compiles a source with this module's pipeline, intrinsics and threads."""
        self.source, self.program = source, program
        self.quantization_errors: list[LayerError] = []
        """The error of each layer, if `compile` was asked to quantise."""
        self._target, self._threads, self._recompile = target, threads, recompile
        self._reports: dict[tuple[str, ...], Report] = {}
        self._smaller: dict[str, Module] = {}
        """If its sizes vary, modules for those below the largest. The last is the latest wanted."""
        self._last_run: Module | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code cannot be pickled, so a pickle is compiled again, as a saved module is."""
        return self._recompile, (self.source,), {"quantization_errors": self.quantization_errors}

    @property
    def config(self) -> Config:
        return self.source.config

    @checked
    def run(
        self,
        inputs: Inputs | None = None,
        *,
        device: str | None = None,
        waves: PathLike | None = None,
        progress: Progress | None = None,
    ) -> Result:
        """Run on an array, on arrays by input name, or else on a seeded random sample.

        For a batch-1 model, a first dimension of N means N samples. `device="rtl"` runs the same
        program on the RTL, where `waves` is a file for its waveform. If the model has state, the
        samples are consecutive steps, and the next call carries on from the last of them.
        """
        device = self._runnable(device or self.source.device, waves)
        sized, earlier = self.for_inputs(inputs), self._latest
        if sized is not earlier and self.program.state:
            sized.executor.set_state(earlier.executor.state())
        self._last_run = None if sized is self else sized
        return sized._run(inputs, device, waves, progress)

    def for_inputs(self, inputs: Inputs | None) -> Module:
        """The module whose program takes inputs of these sizes: itself, unless its sizes vary."""
        if (resizable := self.source.resizable) is None or inputs is None:
            return self._latest
        sizes = resizable.ranges.sizes_in(input_arrays(inputs, self.source.graph))
        if sizes == resizable.ranges.largest:
            return self
        if not (module := self._smaller.pop(str(sizes), None)):
            narrowed = resizable.narrowed(Ranges.parse(sizes))
            graph = narrowed.graph(sizes)
            module = self._recompile(
                self.source._replace(graph=graph, stamp=None, resizable=narrowed)
            )
        self._smaller = dict([*self._smaller.items(), (str(sizes), module)][-_SIZES_KEPT:])
        return module

    @property
    def _latest(self) -> Module:
        return self._last_run or self

    def _run(
        self, inputs: Inputs | None, device: str, waves: PathLike | None, progress: Progress | None
    ) -> Result:
        graph = self.source.graph
        given = random_sample(graph) if inputs is None else inputs
        samples, padding = split_samples(given, graph, self.source.batch)
        notes: tuple[str, ...] = (RANDOM_NOTE,) if inputs is None else ()
        if device == "opencl":
            from tilewright.compiler.opencl import device_name

            notes += (f"The host's layers ran through OpenCL on {device_name()}.",)
        if device == "rtl":
            with Rtl(self.config, waves, progress) as rtl:
                results = self.executor.run_all(samples, rtl, progress)
            traces = rtl.traces[: len(self.program.segments)]
            report = self._report_of(traces, device, notes)
        else:
            results = self.executor.run_all(samples, simulate(self.config), progress)
            report = self.report_at(samples[0], device, notes)
        return Result(join_outputs(results, padding, self.source.batch), report)

    def reset(self) -> None:
        """Return to the initial state. A model with no state has nothing to forget."""
        if "executor" in vars(self._latest):
            self._latest.executor.set_state({})

    def report(self) -> Report:
        """The simulator's cycle report. Timing does not depend on data, so nothing is computed.
        If sizes vary, it is for those that ran last, or else the largest."""
        device = "sim" if self.source.device == "rtl" else self.source.device
        return self._latest._simulated_report(device)

    def traces_at(self, sample: Mapping[str, NDArray[Any]]) -> list[Trace]:
        """The simulator's timing. A store into a cache lands where the sample's position says, and
        its bursts follow its address. Nothing else in a sample changes the timing."""
        program = self.program.for_sample(sample)
        return self.traces if program is self.program else simulated_traces(program)

    def report_at(
        self, sample: Mapping[str, NDArray[Any]], device: str, notes: tuple[str, ...] = ()
    ) -> Report:
        if not any(segment.patches for segment in self.program.segments):
            return self._simulated_report(device, *notes)
        return self._report_of(self.traces_at(sample), device, notes)

    @checked
    def what_if(self, progress: Progress | None = None) -> list[WhatIf]:
        """Compile and simulate again with each resource doubled. The fastest comes first."""
        from tilewright.report.what_if import try_changes

        source = self._latest.source

        def simulate_on(config: Config) -> Report:
            return self._recompile(source._replace(config=config, tuned={}, stamp=None)).report()

        # Other hardware has no records, so it is compared with this hardware untuned.
        baseline = simulate_on(self.config) if source.tuned else self.report()
        return try_changes(self.config, baseline, simulate_on, progress)

    def kernels(self) -> list[Kernel]:
        """Each layer's loops: as scheduled for the accelerator, and unscheduled for the host."""
        return [layer.kernel for layer in self.program.layers]

    @checked
    def save(self, path: PathLike) -> None:
        from tilewright.modules import module_file

        module_file.write(path, self.source._replace(stamp=Stamp.of(self.program)))

    @checked
    def save_object(self, path: PathLike, triple: str, *, in_place: bool = False) -> Path:
        """Cross-compile to an object file, with a C header beside it, whose path is returned.
        Layers on the accelerator become calls of its C driver. With `in_place`, the object holds
        the model's memory with the weights in it, so that they need no copy."""
        from tilewright.compiler.host.cross import cpu_for_triple, cross_compile
        from tilewright.tensorize_intrins.cpu import cpu_intrinsics

        if resizable := self.source.resizable:
            raise TilewrightError(
                f"an object file is for one size, and the module is for {resizable.ranges}. Give "
                f"one of those sizes, such as {resizable.ranges.largest_as_flags()}"
            )
        cpu, header_path = cpu_for_triple(triple), object_header_path(path)
        intrinsics = (*self._target.host_intrinsics, *cpu_intrinsics(cpu))
        code, header = cross_compile(
            self.program, header_path.stem, cpu, intrinsics, in_place=in_place
        )
        with atomic_writer(path) as object_file, atomic_writer(header_path) as header_file:
            object_file.write(code)
            object_file.flush()  # A full disk must show before the header is replaced.
            header_file.write(header.encode())
        return header_path

    @cached_property
    def executor(self) -> Executor:
        """It holds the state, which runs on the simulator and on the RTL share."""
        return self.fresh_executor()

    def fresh_executor(self) -> Executor:
        """Only computing values needs the host's back ends, so they are imported here."""
        from tilewright.compiler import hosts
        from tilewright.runtime.executor import Executor
        from tilewright.tensorize_intrins.cpu import cpu_intrinsics

        if self.source.device == "opencl":
            return Executor(self.program, hosts.opencl)
        intrinsics = (*self._target.host_intrinsics, *cpu_intrinsics())
        return Executor(self.program, hosts.cpu(intrinsics, self._threads, self.source.tuned))

    @cached_property
    def traces(self) -> list[Trace]:
        return simulated_traces(self.program)

    @cached_property
    def _rebuilt(self) -> tuple[str, ...]:
        """A note, if a saved module no longer compiles to what it did."""
        saved = self.source.stamp
        if saved is None or saved == Stamp.of(self.program):
            return ()
        why = "another release" if saved.isa_version == ISA_VERSION else f"ISA {saved.isa_version}"
        return (
            f"The module, saved with {why}, was rebuilt from its graph; its cycles may differ.",
        )

    @collecting_rarely()
    def _simulated_report(self, device: str, *notes: str) -> Report:
        key = (device, *notes)
        if key not in self._reports:
            self._reports[key] = self._report_of(self.traces, device, notes)
        return self._reports[key]

    def _report_of(self, traces: list[Trace], device: str, notes: tuple[str, ...]) -> Report:
        graph, file, batch = self.source.graph, self.source.file, self.source.batch
        if resizable := self.source.resizable:
            sizes = Ranges.parse(resizable.ranges.largest)
            notes += (f"The model's sizes vary; the figures are for {sizes}.",)
        if state := [each.port.value.size_bytes for each in self.program.state]:
            streams = f" Each of the {batch} samples is a stream of its own." * (batch > 1)
            notes += (
                f"The model keeps {sum(state):,} bytes of state; the figures are for one step."
                + streams,
            )
        elif batch > 1:
            notes += (f"The figures are for one run, which takes a batch of {batch} samples.",)
        return build_report(self.program, traces, graph, device, (*self._rebuilt, *notes), file)

    def _runnable(self, device: str, waves: PathLike | None) -> str:
        compiled_for = self.source.device
        if check_device(device) != compiled_for and {device, compiled_for} != {"sim", "rtl"}:
            raise TilewrightError(
                f"the module was compiled for '{compiled_for}'; compile it with "
                f"device='{device}' to run it there"
            )
        if waves is not None and device != "rtl":
            raise TilewrightError("only the RTL has waveforms; run on the device 'rtl'")
        return device
