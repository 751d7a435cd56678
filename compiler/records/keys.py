"""What a record is filed under: the hardware that it was measured on, and the work that was run.

Work is named by its structure. Release 0.1 named it by its printed text, and its records are still
found under those names.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.graph.ir import Graph, Node
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.structure import structure_of
from tilewright.compiler.records import released_text
from tilewright.compiler.records.released_graph import released_graph
from tilewright.compiler.target import Target
from tilewright.compiler.tensorize.sparsity import patterns_of

_KEYS_THAT_SET_CYCLES = ("gemm.", "vector.", "units.", "sram.", "dram.", "queues.", "host.offload")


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
    hardware = sorted(pair for pair in changed if pair[0].startswith(_KEYS_THAT_SET_CYCLES))
    if target.config.dram.device:  # Its timings are not in cycles.
        hardware.append(("clock_mhz", target.config.clock_mhz))
    users = [i.name for i in target.compute_intrinsics if not _is_built_in(i)]
    return f"accelerator {_digest(hardware, bool(target.compute_intrinsics), users)}"


class _Digests(NamedTuple):
    """Of one kernel."""

    with_names: str
    """For a record that is a trace, which refers to loops, blocks and buffers by name."""
    form: str
    released: str

    @classmethod
    def of(cls, kernel: Kernel) -> "_Digests":
        form, names = structure_of(kernel)
        are_variable = [buffer.data is None for buffer in kernel.inputs]
        released = _digest(released_text.kernel_text(kernel), are_variable)
        return cls(_digest(form, names), _digest(form), released)

    def key(self, target: str, kind: str) -> Key:
        return Key(target, f"{kind} {self.with_names}", f"{kind} {self.released}")


_NODE_DIGESTS: WeakKeyDictionary[Node, _Digests] = WeakKeyDictionary()


def _digests_of(node: Node) -> _Digests:
    """Several keys take in each node, whose kernel is slow to build and to print."""
    if node not in _NODE_DIGESTS:
        _NODE_DIGESTS[node] = _Digests.of(node.kernel())
    return _NODE_DIGESTS[node]


def kernel_key(target: str, kind: str, kernel: Kernel) -> Key:
    return _Digests.of(kernel).key(target, kind)


def accelerator_kernel_key(kernel: Kernel, target: Target) -> Key:
    key = kernel_key(accelerator_name(target), "kernel", kernel)
    return key._replace(workload=key.workload + _patterns([kernel], target.config))


def host_key(kernel: Kernel, threads: int) -> Key:
    return kernel_key(host_name(threads), "layer", kernel)


def graph_keys(graph: Graph, target: Target) -> list[Key]:
    """All that its records could be under: each node's on the host, and its program's."""
    host = host_name(target.threads)
    layers = [_digests_of(node).key(host, "layer") for node in graph.nodes]
    return [*layers, *program_keys(graph, target).values()]


def program_keys(graph: Graph, target: Target) -> dict[bool, Key]:
    """By whether memory is planned. Layers overlap on the accelerator, so a tiling that wins in one
    model may lose in another. Its records are therefore of whole programs."""
    as_released = released_graph(graph, target) if target.compute_intrinsics else graph
    wiring = _wiring(graph, [_digests_of(node).form for node in graph.nodes])
    released = _wiring(as_released, [_digests_of(node).released for node in as_released.nodes])
    patterns = _patterns((node.kernel() for node in graph.nodes), target.config)
    return {
        plan_memory: Key(
            accelerator_name(target),
            f"program {_digest(*wiring, plan_memory)}{patterns}",
            f"program {_digest(*released, plan_memory)}",
        )
        for plan_memory in (True, False)
    }


def tiling_name(*facts: object) -> str:
    return f"tiling {_digest(*facts)}"


def _patterns(kernels: Iterable[Kernel], config: Config) -> str:
    """To an array that skips zeros, a pruned model is other work than the dense one."""
    return f" {_digest(*map(patterns_of, kernels))}" if config.gemm.is_sparse else ""


def _wiring(graph: Graph, digests: list[str]) -> tuple[object, object]:
    """Each node's digest with the numbers of the values that it reads, and those of the outputs."""
    values = [*(port.value for port in graph.inputs), *(node.output for node in graph.nodes)]
    numbers = {value: number for number, value in enumerate(values)}
    reads = ([numbers.get(value) for value in node.inputs] for node in graph.nodes)
    outputs = [numbers.get(port.value) for port in graph.outputs]
    return list(zip(digests, reads, strict=True)), outputs


def _is_built_in(intrinsic: Intrinsic) -> bool:
    assert isinstance(intrinsic.implementation, Instructions)
    emit = intrinsic.implementation.emit
    return str(getattr(emit, "func", emit).__module__).startswith("tilewright.")


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
