"""Running one sequence of tokens through a model's programs, which hand the cache on."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.trace import Trace
from tilewright.collector import collecting_rarely
from tilewright.compiler.program import Segment
from tilewright.modules.module import Module
from tilewright.report import Report, build_report
from tilewright.runtime.devices import Rtl, simulate
from tilewright.runtime.executor import Arrays, Executor


class Steps:
    """It starts with an empty cache. Only the latest program has DRAM, which is most of the memory
    that simulating takes."""

    def __init__(self, config: Config, device: str) -> None:
        self._config, self._device, self._opened = config, device, contextlib.ExitStack()
        self._rtl: Rtl | None = None
        self._module: Module | None = None
        self._executor: Executor | None = None
        self._simulator = simulate(config)
        self._measured: dict[tuple[Module, int], list[Trace]] = {}
        self.position = 0
        """That of the next token."""

    def __enter__(self) -> Self:
        if self._device == "rtl":
            self._rtl = self._opened.enter_context(Rtl(self._config, None, None))
        return self

    def __exit__(self, *exception: Any) -> None:
        self._opened.__exit__(*exception)

    def sample(self, module: Module, tokens: Sequence[int]) -> Arrays:
        """Rows to spare repeat the last token at its own position, and so give its logits again.
        What they leave in the cache lies ahead of every position, until it is overwritten."""
        (count,) = module.source.graph.arguments[0].value.shape
        rows = np.minimum(np.arange(count, dtype=np.int32), len(tokens) - 1)
        return {"tokens": np.array(tokens, np.int32)[rows], "positions": self.position + rows}

    def run(self, module: Module, sample: Arrays) -> NDArray[np.float32]:
        """The last token's logits."""
        outputs = self._executor_of(module).run(sample, self._rtl or self._simulator)
        if self._rtl:
            self._measured[module, _start(sample)], self._rtl.traces = self._rtl.traces, []
        self.position = int(sample["positions"][-1]) + 1
        (port,) = module.source.graph.results
        return np.asarray(outputs[port.name][0] * (port.scale or 1), np.float32)

    @collecting_rarely()
    def report(self, module: Module, samples: Sequence[Arrays]) -> Report:
        """Of these runs together. The simulator times any that the RTL has not run."""
        programs = [module.program.for_sample(sample) for sample in samples]
        steps = (replace(s) if isinstance(s, Segment) else s for p in programs for s in p.steps)
        whole = replace(module.program, steps=tuple(steps))
        measured = [self._measured.get((module, _start(sample))) for sample in samples]
        if all(measured):
            traces, device = [trace for own in measured for trace in own or ()], "rtl"
        else:
            traces = [trace for sample in samples for trace in module.traces_at(sample)]
            device = "sim" if self._rtl else self._device
        first, last = _start(samples[0]), samples[-1]["positions"][-1]
        span = f"position {last}" if first == last else f"positions {first} to {last}"
        room = module.program.state[0].port.value.shape[-2]
        note = f"The figures are for {span}, with a program that reads a cache of {room}."
        return build_report(whole, traces, module.source.graph, device, [note])

    def _executor_of(self, module: Module) -> Executor:
        if self._executor is None or module is not self._module:
            caches = self._executor.state() if self._executor else {}
            self._executor, self._simulator = None, simulate(self._config)
            self._module, self._executor = module, module.fresh_executor()
            ports = (each.port for each in module.program.state if caches)
            self._executor.set_state(
                {p.name: _resized(caches[p.name], p.value.shape) for p in ports}
            )
        return self._executor


def _start(sample: Arrays) -> int:
    return int(sample["positions"][0])


def _resized(cache: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Positions lie along the last axis but one."""
    resized, length = np.zeros(shape, cache.dtype), min(shape[-2], cache.shape[-2])
    resized[..., :length, :] = cache[..., :length, :]
    return resized
