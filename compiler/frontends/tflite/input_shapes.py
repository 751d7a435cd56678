"""The shapes to compile a TFLite model's inputs for.

The file stores a placeholder, usually 1, for each dynamic dimension, so its shapes alone would
compile a model for any size of image as one for a single pixel.
"""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.input_shapes import batched, check_given
from tilewright.compiler.frontends.tflite.model_file import FileTensor, ModelFile
from tilewright.compiler.graph.ir import by_input_name

Shapes: TypeAlias = list[tuple[int, ...]]
"""One for each input, in the model's order."""

# Common sides of images. Between them they suit models that halve theirs up to eight times.
_EXAMPLE_SIZES = (224, 256, 32)


def input_shapes(
    model: ModelFile, given: Mapping[str, Sequence[int]], accepts: Callable[[Shapes], bool]
) -> Shapes:
    """`accepts` says whether the model imports with some shapes, so that an example that is
    offered to the user is one that works."""
    inputs = model.inputs_by_name
    given = by_input_name(given, model.aliases)
    check_given({name: tensor.shape or None for name, tensor in inputs.items()}, given)
    unsized = [name for name in inputs if name not in given and _needs_shape(inputs[name])]

    def shapes(size: int) -> dict[str, tuple[int, ...]]:
        return {name: tuple(given.get(name, _sized(inputs[name], size))) for name in inputs}

    if not unsized:
        return list(shapes(1).values())
    listed = " and ".join(f"'{name}' is {_pattern(inputs[name])}" for name in unsized)
    advice = "--shape NAME=SIZE,SIZE,..."
    if all(inputs[name].has_rank for name in unsized):
        for example in map(shapes, _EXAMPLE_SIZES):
            if accepts(list(example.values())):
                advice += ", for example " + " ".join(_flag(n, example[n]) for n in unsized)
                break
    raise TilewrightError(f"it has dynamic dimensions: {listed}. Give their sizes with {advice}")


def as_batch(model: ModelFile, wanted: Shapes) -> tuple[Shapes, int]:
    """The shapes for one sample, and the batch that the wanted shapes amount to."""
    single = [_sized(tensor, 1) for tensor in model.inputs]
    if wanted and wanted[0] and single[0] and single[0][0] > 0:
        repeats = wanted[0][0] // single[0][0]
        if repeats > 1 and wanted == [batched(shape, repeats) for shape in single]:
            return single, repeats
    return wanted, 1


def _needs_shape(tensor: FileTensor) -> bool:
    return not tensor.has_rank or any(axis > 0 for axis in tensor.dynamic_axes)


def _sized(tensor: FileTensor, size: int) -> tuple[int, ...]:
    """The shape with 1 for a dynamic first dimension, and `size` for any other."""
    shape = list(tensor.shape)
    for axis in tensor.dynamic_axes:
        shape[axis] = 1 if axis == 0 else size
    return tuple(shape)


def _pattern(tensor: FileTensor) -> str:
    if not tensor.has_rank:
        return "of unknown rank"
    extents = ("?" if i in tensor.dynamic_axes else str(n) for i, n in enumerate(tensor.shape))
    return f"[{', '.join(extents)}]"


def _flag(name: str, shape: tuple[int, ...]) -> str:
    return "--shape " + shlex.quote(f"{name}={','.join(map(str, shape))}")
