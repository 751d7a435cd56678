"""Kernels, schedules and intrinsics: the loop level of the compiler, as users see it."""

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.checks import checked
from tilewright.compiler.host.codegen.implementations import ExternalCall, LlvmCode
from tilewright.compiler.loops import expr as _expr
from tilewright.compiler.loops import te as _te
from tilewright.compiler.loops.builder import KernelBuilder
from tilewright.compiler.loops.expr import Scalar
from tilewright.compiler.loops.intrinsic import Flexible, Intrinsic, Operand
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.te import Tensor, clamp, exp, maximum, minimum, where
from tilewright.compiler.ops import arithmetic as _arithmetic
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.tensorize.registry import register_intrinsic
from tilewright.files import PathLike
from tilewright.kernels.functions import auto_tensorize
from tilewright.kernels.intrinsic_check import check_intrinsic
from tilewright.kernels.trace_file import load_trace, save_trace
from tilewright.modules.compilation import load_config
from tilewright.tensorize_intrins.accelerator import accelerator_intrinsics

__all__ = [
    "ExternalCall",
    "Flexible",
    "Instructions",
    "Intrinsic",
    "Kernel",
    "KernelBuilder",
    "LlvmCode",
    "Operand",
    "Scalar",
    "Schedule",
    "Tensor",
    "accelerator_intrinsic",
    "auto_tensorize",
    "call",
    "check_intrinsic",
    "clamp",
    "compute",
    "const",
    "constant",
    "exp",
    "index_value",
    "kernel",
    "load_trace",
    "max",
    "maximum",
    "min",
    "minimum",
    "placeholder",
    "reduce_axis",
    "register_intrinsic",
    "requantize",
    "save_trace",
    "sum",
    "where",
]

# The compiler calls these often and correctly, so only its users pay for the checks.
call = checked(_expr.call)
compute = checked(_te.compute)
const = checked(_te.const)
constant = checked(_te.constant)
index_value = checked(_te.index_value)
kernel = checked(_te.kernel)
max = checked(_te.max)
min = checked(_te.min)
placeholder = checked(_te.placeholder)
reduce_axis = checked(_te.reduce_axis)
requantize = checked(_arithmetic.requantize)
sum = checked(_te.sum)


@checked
def accelerator_intrinsic(name: str, config: Config | PathLike | None = None) -> Intrinsic:
    """One of the accelerator's own intrinsics, such as "gemm", "load" or "store"."""
    declared = {i.name: i for i in accelerator_intrinsics(load_config(config))}
    if name not in declared:
        hint = did_you_mean(name, declared) or f" It has {', '.join(declared)}."
        raise TilewrightError(f"the accelerator has no intrinsic '{name}'.{hint}")
    return declared[name]
