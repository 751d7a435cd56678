"""Fixing the shapes of inputs that a model leaves open."""

from collections.abc import Callable, Mapping, Sequence

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.frontends.common.refusals import RefusedPartsError, first_few
from tilewright.compiler.frontends.common.sample_copies import copy_for_each_sample
from tilewright.compiler.frontends.common.samples_apart import (
    depends_on_samples,
    keeps_samples_apart,
)
from tilewright.compiler.graph.ir import Graph

Declared = Mapping[str, Sequence[int | str] | None]
"""Each input's dimensions. An open one is its name, which may be empty."""

Shapes = dict[str, tuple[int, ...]]


def build_with_shapes(
    build: Callable[[Shapes], Graph],
    declared: Declared,
    given: Mapping[str, Sequence[int]] | None,
    batch: int,
    problem_with: Callable[[Shapes], str | None] = lambda shapes: None,
) -> Graph:
    """`batch` multiplies the leading axes. Each sample then gets what a run of its own would give.

    `problem_with` says why the model cannot take some shapes, if it cannot.
    """
    shapes = resolve_shapes(declared, given or {})
    multiplied = {name: batched(shape, batch) for name, shape in shapes.items()}
    # A model that takes no fewer than four samples, say, may still be given a batch of four.
    problem = problem_with(shapes)
    if problem and problem_with(multiplied):
        raise TilewrightError(problem)
    single = build(shapes)
    if batch == 1:
        return single
    advice = "export it with a dynamic batch, or leave the batch at 1"
    if single.state:
        names = first_few([port.name for port, _ in single.state])
        advice = (
            f"its state {names} cannot be batched. Leave the batch at 1, and give the samples as "
            "consecutive steps"
        )
    try:
        whole = build(multiplied)
    except TilewrightError as error:
        # The model is fine without the batch, so advice about its parts would mislead.
        cause = error.causes if isinstance(error, RefusedPartsError) else error
        raise TilewrightError(f"with a batch of {batch}, {cause}; {advice}") from None
    for one, many in zip(single.outputs, whole.outputs, strict=True):
        is_shared = not one.value.shape and depends_on_samples(single, one.value)
        if is_shared or many.value.shape != batched(one.value.shape, batch):
            raise TilewrightError(f"'{one.name}' does not keep samples apart; {advice}")
    if keeps_samples_apart(single, whole, batch):
        return whole
    if problem:
        raise TilewrightError(problem)
    return copy_for_each_sample(single, whole, batch)


def batched(shape: tuple[int, ...], batch: int) -> tuple[int, ...]:
    return (shape[0] * batch, *shape[1:]) if shape else ()


def check_given(declared: Declared, given: Mapping[str, Sequence[int]]) -> None:
    for name, shape in given.items():
        if name not in declared:
            listed = ", ".join(f"'{known}'" for known in declared)
            raise TilewrightError(
                f"there is no input '{name}'; the inputs are {listed}."
                + did_you_mean(name, declared)
            )
        dimensions = declared[name]
        if dimensions is not None and len(dimensions) != len(shape):
            raise TilewrightError(
                f"'{name}' has {len(dimensions)} dimensions and was given {list(shape)}"
            )


def resolve_shapes(declared: Declared, given: Mapping[str, Sequence[int]]) -> Shapes:
    """Every input's shape for one sample."""
    check_given(declared, given)
    bound: dict[int | str, int] = {}
    for name, shape in given.items():
        pairs = zip(declared[name] or (), shape, strict=False)
        bound |= {symbol: extent for symbol, extent in pairs if symbol and isinstance(symbol, str)}
    shapes, options = {name: tuple(shape) for name, shape in given.items()}, []
    for name in (name for name in declared if name not in given):
        dimensions = declared[name]
        extents = [
            bound.get(each, each) for each in (("", "") if dimensions is None else dimensions)
        ]
        if extents and isinstance(extents[0], str):
            extents[0] = 1
        shapes[name] = tuple(extent for extent in extents if isinstance(extent, int))
        if len(shapes[name]) < len(extents):
            options.append(f"--shape {name}={','.join(str(each or '?') for each in extents)}")
    if options:
        raise TilewrightError(
            f"it has dynamic dimensions; give their sizes with {' '.join(options)}"
        )
    return shapes
