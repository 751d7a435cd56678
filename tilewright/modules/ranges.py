"""Shapes in which a dimension may be a range of sizes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError

GivenShapes: TypeAlias = Mapping[str, Sequence[int | str]]
"""By input. A range is text, such as "1:128", and takes in both its ends."""

Shapes: TypeAlias = dict[str, tuple[int, ...]]


class Extent(NamedTuple):
    least: int
    most: int

    def __str__(self) -> str:
        return str(self.most) if self.least == self.most else f"{self.least}:{self.most}"


class Ranges(dict[str, tuple[Extent, ...]]):
    @classmethod
    def parse(cls, shapes: GivenShapes) -> Ranges:
        return cls({name: tuple(_extent(name, n) for n in shape) for name, shape in shapes.items()})

    @property
    def vary(self) -> bool:
        return self.smallest != self.largest

    @property
    def smallest(self) -> Shapes:
        return {name: tuple(extent.least for extent in shape) for name, shape in self.items()}

    @property
    def largest(self) -> Shapes:
        return {name: tuple(extent.most for extent in shape) for name, shape in self.items()}

    def sizes_in(self, arrays: Mapping[str, NDArray[Any]], any_axis: bool = False) -> Shapes:
        """The sizes that samples have along the axes that vary, or along `any_axis`. An array may
        have one more axis than its input, or lack the first. Otherwise a first axis that does not
        vary counts samples."""
        found = self.largest
        for name, extents in self.items():
            if name not in arrays or abs(extra := arrays[name].ndim - len(extents)) > 1:
                continue
            given = (1, *arrays[name].shape)[extra + 1 :]
            is_free = [least < most or any_axis for least, most in extents]
            is_free[:1] = [least < most or (any_axis and extra > 0) for least, most in extents[:1]]
            sizes = zip(given, found[name], is_free, strict=True)
            found[name] = tuple(size if free else own for size, own, free in sizes)
        return found

    def check_holds(self, other: Ranges) -> None:
        for name, shape in other.items():
            own = self.get(name, ())
            pairs = zip(shape, own, strict=False)
            if len(shape) != len(own) or any(
                a.least < b.least or a.most > b.most for a, b in pairs
            ):
                raise TilewrightError(
                    f"'{name}' was given the shape {_text(shape)}, and the module is for {self}. "
                    f"Compile the original model with --shape {name}={_text(_widened(own, shape))}"
                )

    def largest_as_flags(self) -> str:
        shapes = Ranges.parse(self.largest).items()
        return " ".join(f"--shape {shlex.quote(f'{name}={_text(s)}')}" for name, s in shapes)

    def __str__(self) -> str:
        return " and ".join(f"{name}={_text(shape)}" for name, shape in self.items())


def _text(shape: Sequence[Extent]) -> str:
    return ",".join(map(str, shape))


def _widened(own: Sequence[Extent], other: Sequence[Extent]) -> Sequence[Extent]:
    if len(own) != len(other):
        return own or other
    pairs = zip(own, other, strict=True)
    return [Extent(max(min(a.least, b.least), 1), max(a.most, b.most)) for a, b in pairs]


def _extent(name: str, given: int | str) -> Extent:
    if not isinstance(given, str):
        return Extent(int(given), int(given))
    ends = re.fullmatch(r"\s*(\d{1,18})\s*(?::\s*(\d{1,18})\s*)?", given)
    if not ends or not 1 <= int(ends[1]) <= int(ends[2] or ends[1]):
        raise TilewrightError(
            f"the shape of '{name}' has '{given}'; a range is its least size, from 1 up, and its "
            "greatest, as in 1:128"
        )
    return Extent(int(ends[1]), int(ends[2] or ends[1]))
