"""Gathering everything that a model cannot have into one message."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tilewright.accel.errors import TilewrightError

_NAMES_SHOWN = 8
_GENERAL_ADVICE = "Export the model without them; docs/operators.md lists what is read."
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


class RefusedPartsError(TilewrightError):
    def __init__(self, causes: str, advice: Iterable[str] = ()) -> None:
        super().__init__("\n".join([causes, *advice]))
        self.causes = causes


class Refusals:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], list[str]] = {}
        self._advice: dict[str, None] = {}

    def add(self, kind: str, name: str, cause: str = "this operator is not supported") -> None:
        self._names.setdefault((kind, cause), []).append(name)

    def advise(self, *lines: str) -> None:
        """Add ways out, each of which is shown once if anything is refused."""
        self._advice.update(dict.fromkeys(lines))

    @contextmanager
    def collecting(self, kind: str, name: str) -> Iterator[None]:
        try:
            with malformed_as_error():
                yield
        except TilewrightError as error:
            self.add(kind, name, str(error))

    def check(self) -> None:
        if not self._names:
            return
        lines = ["these parts cannot be imported:"]
        for (kind, cause), names in self._names.items():
            lines.append(f"  {kind} at {first_few(names)}: {cause}")
        raise RefusedPartsError("\n".join(lines), self._advice or [_GENERAL_ADVICE])
