"""Every declared accelerator intrinsic, run against its own description."""

import numpy as np
import pytest

import tilewright as tw
from support.integer_kernels import random_values
from tilewright import te
from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.loops.expr import Load
from tilewright.tensorize_intrins.accelerator import accelerator_intrinsics

TINY = tw.Config.load("tiny")
LOPSIDED = tw.Config.load("default").override({"gemm.block_in": 32, "gemm.block_out": 4})
COMPUTING = [i.name for i in accelerator_intrinsics(TINY) if not isinstance(i.body, Load)]


def parameter_records(rng, shape):
    """A bias, a multiplier and a shift that leave most results between the clamps."""
    ranges = (-20_000, 20_000), (1 << 30, 1 << 31), (39, 43)
    return np.stack([rng.integers(*bounds, shape[:-1]) for bounds in ranges], axis=-1)


SAMPLERS = {"parameters": parameter_records, "counts": lambda rng, n: rng.integers(12, 15, n)}


def check(name, config, **options):
    intrinsic = te.accelerator_intrinsic(name, config)
    return te.check_intrinsic(intrinsic, config=config, samplers=SAMPLERS, **options)


@pytest.mark.parametrize("name", COMPUTING)
@pytest.mark.parametrize("config", [TINY, LOPSIDED], ids=["tiny", "lopsided"])
def test_each_intrinsic_computes_its_description_in_the_simulator(name, config):
    used = {i.name for kernel in check(name, config) for i in accelerator_calls(kernel.body)}
    assert name in used


@pytest.mark.parametrize("name", COMPUTING)
def test_each_intrinsic_computes_its_description_on_the_rtl(name):
    assert check(name, TINY, device="rtl", seed=1)


def test_those_checks_move_their_operands_with_the_arrays_copy_intrinsics():
    kernels = [kernel for name in ("gemm", "gemm_int32") for kernel in check(name, TINY)]
    used = {i.name for kernel in kernels for i in accelerator_calls(kernel.body)}
    assert used > {"load", "load_weights", "load_parameters", "store", "store_int32"}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "int64"])
def test_each_type_is_loaded_and_stored(dtype):
    x, suffix = te.placeholder((5, 9), dtype, "x"), "" if dtype == "int8" else f"_{dtype}"
    s = te.Schedule(te.kernel([x], te.compute((4, 7), lambda i, j: x[i + 1, j + 2], "y")))
    loading = s.cache_read("y", "x", "activation")
    for block, kind in (loading, "load"), ("y", "store"):
        s.tensorize(s.own_loops(block)[0], te.accelerator_intrinsic(kind + suffix, TINY))
    values = random_values(np.random.default_rng(0), x.shape, dtype)
    np.testing.assert_array_equal(tw.build(s, device="sim", config=TINY)(values), values[1:, 2:])


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2, 12))
@pytest.mark.parametrize("preset", ["tiny", "default", "large"])
def test_each_intrinsic_holds_for_other_draws(preset, seed):
    assert all(check(name, tw.Config.load(preset), seed=seed) for name in COMPUTING)
