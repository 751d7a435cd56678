"""Stepping through a program: host layers as machine code, segments on a device."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Port, Value
from tilewright.compiler.host.execution import aligned_copy
from tilewright.compiler.hosts import Host
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.program import Argument, HostCall, Program
from tilewright.compiler.target import Progress
from tilewright.runtime.devices import Device

Arrays = Mapping[str, NDArray[Any]]


def cut_to_length(whole: Arrays, ports: Iterable[Port]) -> dict[str, NDArray[Any]]:
    """The outputs without those that give others' lengths, and with only the rows that count."""
    outputs = dict(whole)
    for port in ports:
        if port.length_of:
            length = outputs.pop(port.name).item()
            outputs |= {name: outputs[name][:length] for name in port.length_of}
    return outputs


class Executor:
    """Owns the DRAM that the host and the accelerator share."""

    def __init__(self, program: Program, host: Host) -> None:
        self._program, self._lock = program, threading.Lock()
        self._dram = aligned_copy(program.image())
        calls = [step for step in program.steps if isinstance(step, HostCall)]
        self._host: dict[HostCall, Callable[[], None]] = {
            call: partial(external, *self._arrays(call))
            for call in calls
            if (external := call.layer.kernel.external)
        }
        calls = [call for call in calls if call not in self._host]
        for call, bind in zip(calls, host([call.layer.kernel for call in calls]), strict=True):
            self._host[call] = bind(*self._arrays(call))

    def state(self) -> Arrays:
        with self._lock:
            return {each.port.name: each.read(self._dram) for each in self._program.state}

    def set_state(self, arrays: Arrays) -> None:
        """What is not given returns to its initial value."""
        with self._lock:
            for each in self._program.state:
                stored = each.stored(np.asarray(arrays.get(each.port.name, each.port.initial)))
                self._dram[each.address : each.address + stored.size] = stored

    def run_all(
        self, samples: Sequence[Arrays], device: Device, progress: Progress | None = None
    ) -> list[Arrays]:
        results = []
        for sample in samples:
            results.append(self.run(sample, device))
            if progress:
                progress("Running samples", len(results), len(samples))
        return results

    def run(self, sample: Arrays, device: Device) -> Arrays:
        with self._lock:
            for port, address in self._program.inputs:
                self._array(address, port.value)[...] = sample[port.name]
            for step in self._program.steps:
                if isinstance(step, HostCall):
                    self._host[step]()
                else:
                    device(step.patched(self._dram), self._dram)
            outputs = {p.name: self._array(at, p.value).copy() for p, at in self._program.outputs}
        return cut_to_length(outputs, (port for port, _ in self._program.outputs))

    def _arrays(self, call: HostCall) -> list[NDArray[Any]]:
        buffers = (*call.layer.kernel.inputs, *call.layer.kernel.outputs)
        return list(map(self._array, call.arguments, buffers))

    def _array(self, argument: Argument, like: Buffer | Value) -> NDArray[Any]:
        if isinstance(argument, np.ndarray):
            return np.asarray(argument, order="C").reshape(like.shape)
        return np.ndarray(like.shape, like.dtype, self._dram, argument)
