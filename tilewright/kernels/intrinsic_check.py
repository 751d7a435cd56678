"""Running an intrinsic's implementation against its own description."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.checks import check_count, checked
from tilewright.compiler.host.codegen.implementations import Routines
from tilewright.compiler.host.schedules.declared import can_update
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.automatic import stage_operands
from tilewright.compiler.tensorize.instances import Instance, Sampler, instantiate
from tilewright.files import PathLike
from tilewright.kernels.functions import build
from tilewright.modules.compilation import load_config, make_target

_FEW_ITERATIONS, _MANY_AXES = 4, 4
"""With more axes than that, each gets one fewer, so that a call still fits the scratchpads."""

_DRAWS = 12
"""Most random scalars saturate every result, so of this many draws the most telling is used."""


@checked
def check_intrinsic(
    intrinsic: Intrinsic,
    *,
    config: Config | PathLike | None = None,
    device: str | None = None,
    samplers: Mapping[str, Sampler] | None = None,
    tolerance: float = 1e-4,
    seed: int = 0,
) -> list[Kernel]:
    """Raise `TilewrightError` unless it computes what it says: as one call, over padding, and with
    its sums spread over several calls. Returns the kernels that were run.

    Extents, scalars and contents are random. `samplers` draw, by name, the tensors for which only
    some values are legal. `tolerance` is for floats; integers must be equal.
    """
    check_count("seed", seed, least=0)
    hardware, rng = load_config(config), np.random.default_rng(seed)
    on_accelerator = isinstance(intrinsic.implementation, Instructions)
    device, kernels = device or ("sim" if on_accelerator else "host"), []
    for form, variant, options in _cases(intrinsic):
        extents = _extents(intrinsic, rng)
        draws = [instantiate(variant, extents, rng, samplers or {}, **options)]
        while draws[0].scalars and len(draws) < _DRAWS:
            draws.append(instantiate(variant, extents, rng, samplers or {}, **options))
        results = [(draw, evaluate(draw.kernel, draw.inputs)[0]) for draw in draws]
        instance, expected = max(results, key=lambda result: len(np.unique(result[1])))
        function = build(_scheduled(instance, variant, hardware), device=device, config=hardware)
        # Junk in the output shows an implementation that adds to it, or leaves some of it out.
        actual = function(*instance.inputs, np.full(expected.shape, 101).astype(expected.dtype))
        if difference := _difference(actual, expected, tolerance):
            settings = ", ".join(f"{k}={v}" for k, v in (extents | instance.scalars).items())
            raise TilewrightError(
                f"{intrinsic.name} differs from its description {form} ({settings}): {difference}"
            )
        kernels.append(function.kernel)
    return kernels


def _cases(intrinsic: Intrinsic) -> Iterator[tuple[str, Intrinsic, dict[str, Any]]]:
    yield "in one call", intrinsic, {}
    if intrinsic.flexible:
        yield "with other extents, and any padding", intrinsic, {"padded": True}
    reduces, how = any(axis.reduces for axis in intrinsic.axes), intrinsic.implementation
    if can_update(intrinsic) or (reduces and isinstance(how, Instructions) and how.splits_sums):
        yield "when it updates a sum", intrinsic, {"calls": 3}
    if isinstance(how, Routines) and how.body and how.reset and how.update:
        yield "when it resets a sum", replace(intrinsic, implementation=replace(how, body=None)), {}


def _extents(intrinsic: Intrinsic, rng: np.random.Generator) -> dict[str, int]:
    """A flexible axis gets a few iterations, or a whole block and a part of one."""
    how = intrinsic.implementation
    unblocked = sum(axis.block == 1 for axis in intrinsic.flexible.values())
    few = _FEW_ITERATIONS - (unblocked > _MANY_AXES)
    for attempt in range(1000):
        extents = {axis.name: axis.extent for axis in intrinsic.axes}
        for name, (block, most) in (
            (n, (f.block, extents[n])) for n, f in intrinsic.flexible.items()
        ):
            drawn = (
                rng.integers(2, few + attempt // 10, endpoint=True)
                if block == 1
                else block + rng.integers(1, block + 1)
            )
            extents[name] = min(int(drawn), most)
        if not isinstance(how, Instructions) or not how.fits or how.fits(extents):
            return extents
    raise TilewrightError(f"{intrinsic.name} fits none of the small tiles that were tried")


def _scheduled(instance: Instance, intrinsic: Intrinsic, config: Config) -> Schedule:
    s, block = Schedule(instance.kernel), intrinsic.description.name
    call = s.loops(block)[1]
    copies = stage_operands(s, block, call, intrinsic, instance.loops)
    s.tensorize(call, intrinsic, instance.loops)
    target = make_target(config, "sim")
    for name in copies if isinstance(intrinsic.implementation, Instructions) else ():
        copy = s.block(name)
        ends = copy.inputs[0].scope, copy.buffer.scope
        if not (mover := target.accelerator.copy_intrinsic(*ends, copy.buffer.dtype)):
            raise TilewrightError(
                f"cannot check {intrinsic.name} alone: no intrinsic copies {copy.buffer.dtype} "
                f"from '{ends[0]}' to '{ends[1]}'"
            )
        s.tensorize(s.own_loops(name)[-max(len(mover.axes) - 1, 1) :][0], mover)
    return s


def _difference(actual: NDArray[Any], expected: NDArray[Any], tolerance: float) -> str | None:
    same = actual == expected
    if expected.dtype.kind == "f":
        same = np.isclose(actual, expected, tolerance, tolerance, equal_nan=True)
    if same.all():
        return None
    at = tuple(np.argwhere(~same)[0].tolist())
    return (
        f"{np.count_nonzero(~same)} of {same.size} results are wrong; {list(at)} is {actual[at]} "
        f"and should be {expected[at]}"
    )
