"""The options of the steps that sample, and who picks among them."""

import contextlib
import random
from collections import Counter
from collections.abc import Mapping

from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, blocks
from tilewright.compiler.schedule.steps.placement import compute_at
from tilewright.compiler.schedule.tree import ScheduleError, loops_around


class Sampler:
    """Repeats the picks that it is given, and draws any other at random.

    A pick goes by the name of its question, so it outlasts a change to an earlier one.
    """

    def __init__(self, rng: random.Random, given: Mapping[str, int] | None = None) -> None:
        self._rng, self._given = rng, given or {}
        self._asked: Counter[str] = Counter()
        self.picks: dict[str, int] = {}

    def pick(self, question: str, count: int) -> int:
        if count == 1:
            return 0
        self._asked[question] += 1
        name = f"{question} #{self._asked[question]}"
        given = self._given.get(name, -1)
        self.picks[name] = given if 0 <= given < count else self._rng.randrange(count)
        return self.picks[name]


def tile_sizes(extent: int, most: int) -> list[int]:
    """The divisors of an extent, and the powers of two below it, which suit vectors."""
    sizes = range(1, min(extent, most) + 1)
    return [size for size in sizes if extent % size == 0 or size.bit_count() == 1]


def compute_locations(kernel: Kernel, block: Block) -> list[Var | None]:
    """None for where it is, then each loop that `compute_at` would accept."""
    found: list[Var | None] = [None]
    reader = next((other for other in blocks(kernel.body) if block.buffer in other.inputs), None)
    for loop in loops_around(kernel, reader) if reader else ():
        with contextlib.suppress(ScheduleError):
            compute_at(kernel, block, loop.var, 1)
            found.append(loop.var)
    return found
