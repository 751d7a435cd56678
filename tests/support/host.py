"""Running kernels through the host back end, beside their meaning."""

from dataclasses import replace

import numpy as np
import pytest

from tilewright.compiler.host.cpu import X86_LEVELS, Cpu
from tilewright.compiler.host.execution import jit
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.loops.stmt import For, transform

CPUS = {
    "portable": Cpu(Cpu.native().triple),
    **{name: Cpu(Cpu.native().triple, features=features) for name, features in X86_LEVELS.items()},
}
"""A test of a schedule names one of these, so that it sees the same loops on every machine."""

on_each_cpu = pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)


def skip_unless_runnable(cpu):
    """A schedule can be checked anywhere, but its code needs the instructions."""
    if missing := cpu.features - Cpu.native().features:
        pytest.skip(f"the schedule is right, but this processor lacks {min(missing)} to run it")


def run_compiled(kernel, inputs, **options):
    outputs = [np.full(b.shape, 77).astype(b.dtype) for b in kernel.outputs]
    jit([kernel], **options)[0](*inputs, *outputs)
    return outputs


def random_inputs(kernel, seed=0):
    rng = np.random.default_rng(seed)

    def sample(buffer):
        if buffer.data is not None:
            return buffer.data
        if buffer.dtype.startswith("float"):
            return rng.standard_normal(buffer.shape).astype(buffer.dtype)
        return rng.integers(-128, 128, buffer.shape).astype(buffer.dtype)

    return [sample(buffer) for buffer in kernel.inputs]


def assert_same(actual, expected, tolerance=1e-4):
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def assert_keeps_meaning(kernel, scheduled=None, **options):
    inputs = random_inputs(kernel)
    assert_same(run_compiled(scheduled or kernel, inputs, **options), evaluate(kernel, inputs))


def with_kinds(kernel, **kinds):
    """The kernel with the kinds of the named loops changed."""

    def rule(stmt):
        if isinstance(stmt, For) and stmt.var.name in kinds:
            return [replace(stmt, kind=kinds[stmt.var.name])]
        return [stmt]

    return replace(kernel, body=transform(kernel.body, rule))
