"""What a record is filed under: the hardware that it was measured on, and the work that was run."""

import hashlib
from typing import NamedTuple

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.loops.stmt import Kernel
from tilewright.compiler.target import Target
from tilewright.compiler.tensorize.intrinsic import Intrinsic

_SECTIONS_THAT_SET_CYCLES = ("gemm.", "vector.", "sram.", "dram.")


class Key(NamedTuple):
    target: str
    workload: str

    def __str__(self) -> str:
        return f"{self.target} / {self.workload}"


def host_name(threads: int) -> str:
    cpu = Cpu.native()
    return f"host {cpu.name} {_digest(cpu.triple, sorted(cpu.features))} threads={threads}"


def accelerator_name(target: Target) -> str:
    """Keys at their defaults and built-in intrinsics are left out, so that a release which adds
    either still finds the records of earlier ones."""
    changed = target.config.to_dict().items() - Config().to_dict().items()
    hardware = sorted(pair for pair in changed if pair[0].startswith(_SECTIONS_THAT_SET_CYCLES))
    users = [i.name for i in target.compute_intrinsics if not _is_built_in(i)]
    return f"accelerator {_digest(hardware, bool(target.compute_intrinsics), users)}"


def kernel_name(kernel: Kernel) -> str:
    """Constants count by being constant, since they are packed beforehand, and not by value."""
    return _digest(str(kernel), [buffer.data is None for buffer in kernel.inputs])


def host_key(kernel: Kernel, threads: int) -> Key:
    return Key(host_name(threads), f"layer {kernel_name(kernel)}")


def program_key(graph: Graph, target: Target, plan_memory: bool) -> Key:
    """Layers overlap on the accelerator, so a tiling that wins in one model may lose in another.
    Its records are therefore of whole programs."""
    values = [*(port.value for port in graph.inputs), *(node.output for node in graph.nodes)]
    numbers = {value: number for number, value in enumerate(values)}
    nodes = [(kernel_name(n.kernel()), [numbers.get(v) for v in n.inputs]) for n in graph.nodes]
    outputs = [numbers.get(port.value) for port in graph.outputs]
    return Key(accelerator_name(target), f"program {_digest(nodes, outputs, plan_memory)}")


def tiling_name(*facts: object) -> str:
    return f"tiling {_digest(*facts)}"


def _is_built_in(intrinsic: Intrinsic) -> bool:
    assert isinstance(intrinsic.implementation, Instructions)
    emit = intrinsic.implementation.emit
    return str(getattr(emit, "func", emit).__module__).startswith("tilewright.")


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
