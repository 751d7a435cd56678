"""How a group is cut up, as plain data: one stage in tiles, or a chain of stages in bands."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.tiling.costs import Estimate

_EVERY_CUT_UP_TO = 8
"""Past this many tiles the counts that are tried thin out, since neighbours differ little."""


class TiledAxis(NamedTuple):
    axis: str
    """Of the intrinsic."""
    loop: str
    """Of the block."""
    size: int
    extent: int


@dataclass(frozen=True)
class Tiles:
    intrinsic: str
    axes: tuple[TiledAxis, ...]
    weights_outermost: bool
    """Whether the loops over weight tiles are outside the others, so that each loads once."""
    estimate: Estimate = field(compare=False)

    @property
    def sizes(self) -> dict[str, int]:
        return {tiled.axis: tiled.size for tiled in self.axes}

    def __str__(self) -> str:
        sizes = (f"{tiled.axis} {tiled.size}/{tiled.extent}" for tiled in self.axes)
        return f"{self.intrinsic}: {', '.join(sizes)}"


@dataclass(frozen=True)
class Bands:
    rows: int
    """Of the last stage's result, in one band."""
    height: int
    intrinsics: tuple[str, ...]
    fuses_loops: tuple[bool, ...]
    """For each stage, whether two of its loops are fused to fill the intrinsic's lanes."""
    estimate: Estimate = field(compare=False)

    def __str__(self) -> str:
        return f"{' + '.join(self.intrinsics)}: bands of {self.rows}/{self.height} rows"


Tiling: TypeAlias = Tiles | Bands


def tile_sizes(extent: int, block: int = 1, tails: bool = True) -> list[int]:
    """Even cuts of a loop into more and more tiles, down to a single block: 10, 5, 4, 3, 2, 1."""
    if not tails:
        return [size for size in range(extent, 0, -1) if extent % size == 0]
    blocks, sizes, cuts = ceil_div(extent, block), {min(block, extent)}, 1
    while cuts < blocks:
        sizes.add(min(ceil_div(blocks, cuts) * block, extent))
        cuts += 1 + cuts // _EVERY_CUT_UP_TO
    return sorted(sizes, reverse=True)
