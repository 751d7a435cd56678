"""What a record is filed under: the hardware that it was measured on, and the work that was run.

Work is named by its structure. Release 0.1 named it by its printed text, and its records are still
found under those names.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.structure import structure_of
from tilewright.compiler.records import released_text
from tilewright.compiler.records.released_graph import released_graph
from tilewright.compiler.target import Target
from tilewright.compiler.tensorize.sparsity import patterns_of

_SECTIONS_THAT_SET_CYCLES = ("gemm.", "vector.", "units.", "sram.", "dram.", "queues.")


class Key(NamedTuple):
    target: str
    workload: str
    released_workload: str = ""
    """What release 0.1 called the same work. Records are read from there, and never written."""

    def __str__(self) -> str:
        return f"{self.target} / {self.workload}"

    @property
    def released(self) -> "Key":
        return Key(self.target, self.released_workload)

    def name_in(self, records: Mapping[str, str]) -> str | None:
        """The name that its record has among these, if it has one. A newer one comes first."""
        return next((name for name in (str(self), str(self.released)) if name in records), None)

    def find(self, records: Mapping[str, str]) -> str | None:
        name = self.name_in(records)
        return records[name] if name else None


def host_name(threads: int) -> str:
    cpu = Cpu.native()
    return f"host {cpu.name} {_digest(cpu.triple, sorted(cpu.features))} threads={threads}"


def accelerator_name(target: Target) -> str:
    """Keys at their defaults and built-in intrinsics are left out, so that a release which adds
    either still finds the records of earlier ones."""
    changed = target.config.to_dict().items() - Config.from_dict({}).to_dict().items()
    hardware = sorted(pair for pair in changed if pair[0].startswith(_SECTIONS_THAT_SET_CYCLES))
    if target.config.dram.device:  # Its timings are not in cycles.
        hardware.append(("clock_mhz", target.config.clock_mhz))
    users = [i.name for i in target.compute_intrinsics if not _is_built_in(i)]
    return f"accelerator {_digest(hardware, bool(target.compute_intrinsics), users)}"


def kernel_key(target: str, kind: str, kernel: Kernel) -> Key:
    """The record is a trace, which refers to loops, blocks and buffers by name, so names count."""
    form, names = structure_of(kernel)
    return Key(target, f"{kind} {_digest(form, names)}", f"{kind} {_released_digest(kernel)}")


def accelerator_kernel_key(kernel: Kernel, target: Target) -> Key:
    key = kernel_key(accelerator_name(target), "kernel", kernel)
    return _with_patterns(key, [kernel], target.config)


def host_key(kernel: Kernel, threads: int) -> Key:
    return kernel_key(host_name(threads), "layer", kernel)


def program_key(graph: Graph, target: Target, plan_memory: bool) -> Key:
    """Layers overlap on the accelerator, so a tiling that wins in one model may lose in another.
    Its records are therefore of whole programs."""
    as_released = released_graph(graph, target) if target.compute_intrinsics else graph
    key = Key(
        accelerator_name(target),
        _program_workload(graph, _form_digest, plan_memory),
        _program_workload(as_released, _released_digest, plan_memory),
    )
    return _with_patterns(key, (node.kernel() for node in graph.nodes), target.config)


def tiling_name(*facts: object) -> str:
    return f"tiling {_digest(*facts)}"


def _with_patterns(key: Key, kernels: Iterable[Kernel], config: Config) -> Key:
    """To an array that skips zeros, a pruned model is other work than the dense one."""
    if not config.gemm.is_sparse:
        return key
    return key._replace(workload=f"{key.workload} {_digest(*map(patterns_of, kernels))}")


def _program_workload(graph: Graph, digest_of: Callable[[Kernel], str], plan_memory: bool) -> str:
    values = [*(port.value for port in graph.inputs), *(node.output for node in graph.nodes)]
    numbers = {value: number for number, value in enumerate(values)}
    nodes = [(digest_of(n.kernel()), [numbers.get(v) for v in n.inputs]) for n in graph.nodes]
    outputs = [numbers.get(port.value) for port in graph.outputs]
    return f"program {_digest(nodes, outputs, plan_memory)}"


def _form_digest(kernel: Kernel) -> str:
    return _digest(structure_of(kernel).form)


def _released_digest(kernel: Kernel) -> str:
    are_variable = [buffer.data is None for buffer in kernel.inputs]
    return _digest(released_text.kernel_text(kernel), are_variable)


def _is_built_in(intrinsic: Intrinsic) -> bool:
    assert isinstance(intrinsic.implementation, Instructions)
    emit = intrinsic.implementation.emit
    return str(getattr(emit, "func", emit).__module__).startswith("tilewright.")


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
