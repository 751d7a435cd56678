"""Turning what users give into samples of the model's own types, and results back into arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph, Port, Value, by_input_name

RANDOM_NOTE = "No input was given, so a seeded random sample was used."

Arrays = Mapping[str, NDArray[Any]]


def input_arrays(
    given: ArrayLike | Mapping[str, ArrayLike], graph: Graph
) -> dict[str, NDArray[Any]]:
    """By the inputs' own names and in their types, whatever their shapes."""
    names = [port.name for port in graph.arguments]
    named = given if isinstance(given, Mapping) else {names[0] if names else "": given}
    arrays = by_input_name(named, graph.aliases)
    for name in arrays.keys() & graph.fixed.keys():
        _check_as_fixed(name, arrays.pop(name), graph.fixed[name])
    if len(names) == len(arrays) == 1:
        arrays = dict(zip(names, arrays.values(), strict=True))
    if arrays.keys() != set(names):
        found = ", ".join(map(repr, named)) if isinstance(given, Mapping) else "one unnamed array"
        found = found or "no arrays"
        wanted = ", ".join(
            f"{port.name!r} (or {port.alias!r})" if port.alias else repr(port.name)
            for port in graph.arguments
        )
        raise TilewrightError(
            f"the model's inputs are {wanted} and it was given {found}. "
            "Give each by name, in a dict or an .npz file."
        )
    return {port.name: _converted(arrays[port.name], port) for port in graph.arguments}


def split_samples(
    given: ArrayLike | Mapping[str, ArrayLike], graph: Graph, batch: int = 1
) -> tuple[list[Arrays], int]:
    """The inputs of each run, and how many samples were added to fill the last batch."""
    arrays, stacks, padding = input_arrays(given, graph), {}, 0
    for port in graph.arguments:
        stacks[port.name], padding = _stacked(arrays[port.name], port, batch)
    if padding and graph.state:
        raise TilewrightError(
            f"the model has state, so each step takes a sample for each of the {batch} streams in "
            f"its batch, and the last step lacks {padding}. Give a multiple of {batch} samples."
        )
    counts = {len(stack) for stack in stacks.values()} or {1}
    if len(counts) > 1:
        listed = ", ".join(f"'{name}' has {len(stack)}" for name, stack in stacks.items())
        raise TilewrightError(f"every input needs the same number of samples, but {listed}")
    return [{n: stack[i] for n, stack in stacks.items()} for i in range(counts.pop())], padding


def join_outputs(results: Sequence[Arrays], padding: int, batch: int) -> dict[str, NDArray[Any]]:
    joined = {}
    for name, first in results[0].items():
        if first.ndim == 0 and len(results) == 1:
            joined[name] = first
            continue
        whole = np.concatenate([np.atleast_1d(result[name]) for result in results])
        joined[name] = whole[: len(whole) - padding * (len(np.atleast_1d(first)) // batch)]
    return joined


def _check_as_fixed(name: str, values: ArrayLike, fixed: Sequence[float]) -> None:
    """A file of samples for the original model may be used as it is, if it agrees."""
    given = _converted(values, Port(name, Value(name, (), "float32"))).ravel()
    if not np.array_equal(given, np.resize(np.array(fixed, np.float32), given.shape)):
        raise TilewrightError(
            f"input '{name}' is fixed, and was given other values. Leave it out of the samples, "
            "or compile again with --fix for those."
        )


def _converted(values: ArrayLike, port: Port) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # PyTorch's tensors raise the last two.
        raise TilewrightError(f"input '{port.name}' is not an array: {error}") from None
    dtype = np.dtype(port.value.dtype)
    if array.dtype.kind not in "biuf":
        raise TilewrightError(f"input '{port.name}' must hold numbers, not {array.dtype}")
    if array.dtype == dtype or dtype.kind == "f":
        try:
            with np.errstate(over="raise"):
                return array.astype(dtype, copy=False)
        except FloatingPointError:
            raise TilewrightError(f"input '{port.name}' has values too large for {dtype}") from None
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if array.dtype.kind == "f":
        if np.isnan(array).any():
            raise TilewrightError(f"input '{port.name}' holds NaN, which {dtype} cannot")
        if port.scale is not None:
            steps = array.astype(np.float64) / port.scale
            rounded = np.trunc(steps + np.copysign(0.5, steps)) + port.zero_point
            return np.asarray(np.clip(rounded, low, high), dtype)
    if array.size and (array.min() < low or array.max() > high or (array % 1 != 0).any()):
        hint = " Give real values as floats to have them quantised." * (port.scale is not None)
        raise TilewrightError(
            f"input '{port.name}' is {dtype}, and the {array.dtype} array it was given has other "
            f"values ({array.min()} to {array.max()}).{hint}"
        )
    return array.astype(dtype)


def _stacked(array: NDArray[Any], port: Port, batch: int) -> tuple[NDArray[Any], int]:
    """The array as [run, *the input's shape], and how many samples were added to it."""
    shape = port.value.shape
    if array.shape == shape or (array.shape[1:] == shape and array.size):
        return array.reshape(-1, *shape), 0
    if shape and array.shape == shape[1:]:
        array = array[None]
    sample_rows = max(shape[0] // batch, 1) if shape else 1
    if array.size and array.ndim == len(shape) and array.shape[1:] == shape[1:]:
        missing_rows = -len(array) % shape[0]
        if missing_rows % sample_rows == 0:
            filled = np.concatenate([array, np.repeat(array[-1:], missing_rows, axis=0)])
            return filled.reshape(-1, *shape), missing_rows // sample_rows
    raise TilewrightError(
        f"input '{port.name}' has shape {list(shape)} and was given {list(array.shape)}. "
        "Only the first axis may differ, to hold several samples."
    )
