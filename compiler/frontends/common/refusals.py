"""Gathering everything that a model cannot have into one message."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tilewright.accel.errors import TilewrightError

_NAMES_SHOWN = 8
_BROKEN_PROMISES = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


@contextmanager
def malformed_as_error() -> Iterator[None]:
    """Importers unpack what a format promises, and a damaged file breaks those promises."""
    try:
        with np.errstate(all="ignore"):
            yield
    except _BROKEN_PROMISES as error:
        if unknown := re.search("unexpected keyword argument ('.*?')", str(error)):
            raise TilewrightError(f"the attribute {unknown[1]} is not supported") from None
        raise TilewrightError(f"it is malformed ({error}); export the model again") from error


def first_few(names: Sequence[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:_NAMES_SHOWN])
    return shown + f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)


class Refusals:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], list[str]] = {}

    def add(self, kind: str, name: str, cause: str = "this operator is not supported") -> None:
        self._names.setdefault((kind, cause), []).append(name)

    @contextmanager
    def collecting(self, kind: str, name: str) -> Iterator[None]:
        try:
            with malformed_as_error():
                yield
        except TilewrightError as error:
            self.add(kind, name, str(error))

    def check(self, advice: str) -> None:
        lines = []
        for (kind, cause), names in self._names.items():
            lines.append(f"  {kind} at {first_few(names)}: {cause}")
        if lines:
            raise TilewrightError("\n".join(["these parts cannot be imported:", *lines, advice]))
