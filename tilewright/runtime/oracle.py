"""The simulator and this machine, as the compiler's searches ask for them."""

from tilewright.compiler import hosts
from tilewright.compiler.program import Program
from tilewright.compiler.search.models import Oracle
from tilewright.compiler.target import Target
from tilewright.runtime.devices import simulate, simulated_traces
from tilewright.runtime.executor import Arrays, Executor
from tilewright.tensorize_intrins.cpu import cpu_intrinsics


def simulator_oracle(target: Target) -> Oracle:
    intrinsics = (*target.host_intrinsics, *cpu_intrinsics())

    def outputs(program: Program, inputs: Arrays) -> Arrays:
        executor = Executor(program, hosts.cpu(intrinsics, target.threads))
        return executor.run(inputs, simulate(target.config))

    return Oracle(simulated_traces, outputs, intrinsics)
