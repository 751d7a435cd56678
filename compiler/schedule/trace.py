"""The record of a schedule's steps, which can be stored and replayed on an equal kernel."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops.intrinsic import Intrinsic

FORMAT_VERSION = 1


class Step(NamedTuple):
    """One call of a primitive, with loops, blocks, buffers and intrinsics by name."""

    primitive: str
    arguments: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.primitive}({', '.join(map(repr, self.arguments))})"


@dataclass(frozen=True)
class Trace:
    steps: tuple[Step, ...] = ()
    intrinsics: Mapping[str, Intrinsic] = field(default_factory=dict, compare=False, repr=False)
    """Those that the steps name. They are code, so a stored trace has only their names."""

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

    def then(self, primitive: str, *arguments: Any) -> Trace:
        """This trace and one more step. Arguments are JSON values or intrinsics."""
        used = {a.name: a for a in arguments if isinstance(a, Intrinsic)}
        step = Step(primitive, tuple(a.name if isinstance(a, Intrinsic) else a for a in arguments))
        return Trace((*self.steps, step), {**self.intrinsics, **used} if used else self.intrinsics)

    def to_json(self) -> str:
        steps = [[step.primitive, *step.arguments] for step in self.steps]
        return json.dumps({"format_version": FORMAT_VERSION, "steps": steps})

    @classmethod
    def from_json(cls, text: str | bytes) -> Trace:
        try:
            stored = json.loads(text)
        except (ValueError, RecursionError):
            stored = None
        match stored:
            case {"format_version": int(version)} if version > FORMAT_VERSION:
                raise TilewrightError(
                    f"the trace has format version {version} and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade Tilewright."
                )
            case {"format_version": int(), "steps": list(steps)} if all(map(_is_step, steps)):
                return cls(tuple(Step(step[0], tuple(step[1:])) for step in steps))
        raise TilewrightError("this is not a schedule's trace, or it is damaged; save it again")


def _is_step(stored: object) -> bool:
    return isinstance(stored, list) and bool(stored) and isinstance(stored[0], str)
