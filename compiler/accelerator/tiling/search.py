"""Finding the best tilings. Layers of one shape share their options, and so what is found here."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache

from tilewright.accel.config import Config
from tilewright.accel.timing import Count
from tilewright.compiler.accelerator.tiling.bands import (
    BandedStage,
    BandGrid,
    ChainLink,
    band_heights,
    banded_stage,
)
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.accelerator.tiling.tiles import TileGrid, banks_for_smallest_tile
from tilewright.compiler.accelerator.tiling.tilings import Bands, Tiles

_GRIDS_KEPT = 128
"""A grid can take a megabyte."""


class TilingSearch:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._tile_grid = lru_cache(_GRIDS_KEPT)(TileGrid)
        self._tiles: dict[Hashable, list[Tiles]] = {}
        self._bands: dict[Hashable, list[Bands]] = {}
        self._stages: dict[tuple[ChainLink, tuple[int, ...]], BandedStage | None] = {}

    def tiles(
        self,
        options: Sequence[Option],
        resident: frozenset[str] = frozenset(),
        banks: int | None = None,
        prefetch_cycles: float = math.inf,
        count: int = 1,
    ) -> list[Tiles]:
        """The cheapest tilings of a block, best first. `resident` names the buffers that are on
        chip already, and `banks` is the room for the tiles of the others; by default, all of it."""
        banks = self.config.sram.activation_banks if banks is None else banks
        found: list[Tiles] = []
        for option in options:
            question = option, resident, banks, prefetch_cycles, count
            if question not in self._tiles:
                self._tiles[question] = self._rank(*question)
            found += self._tiles[question]
        return _best(found, count)

    def has_tiles(
        self,
        options: Sequence[Option],
        resident: frozenset[str] = frozenset(),
        banks: int | None = None,
    ) -> bool:
        """Whether `tiles` would find any, which is quicker to tell than which is best."""
        banks = self.config.sram.activation_banks if banks is None else banks
        return any(
            self._tile_grid(option, split_sums).fits(resident, banks)
            for option in options
            for split_sums in ((False, True) if option.has_sums else (False,))
        )

    def can_tile(self, option: Option) -> bool:
        """`has_tiles` with all the banks. Many options are dropped before they are tiled, and their
        smallest tile usually gives the answer with no grid."""
        all_banks = self.config.sram.activation_banks
        return banks_for_smallest_tile(option) <= all_banks or self.has_tiles([option])

    def bands(
        self,
        links: tuple[ChainLink, ...],
        resident: Sequence[frozenset[str]],
        banks: int,
        count: int = 1,
    ) -> list[Bands]:
        """The same for a chain, where `resident` has names for each stage."""
        question = links, tuple(resident), banks, count
        if question not in self._bands:
            stages = self._banded_stages(links)
            found = BandGrid(stages, self.config).best(resident, banks, count) if stages else []
            self._bands[question] = found
        return self._bands[question]

    def _banded_stages(self, links: tuple[ChainLink, ...]) -> tuple[BandedStage, ...]:
        """Each computes the rows that the next one reads. There are none if the chain cannot run
        in bands."""
        stages: tuple[BandedStage, ...] = ()
        rows = band_heights(links[-1].options)
        for link in reversed(links):
            if rows is None or (stage := self._banded_stage(link, rows)) is None:
                return ()
            stages, rows = (stage, *stages), stage.rows_read
        return stages

    def _banded_stage(self, link: ChainLink, rows: Count) -> BandedStage | None:
        """Most of the chains that a stage is part of ask it for the same rows."""
        question = link, tuple(rows.tolist())
        if question not in self._stages:
            self._stages[question] = banded_stage(link, rows)
        return self._stages[question]

    def _rank(
        self,
        option: Option,
        resident: frozenset[str],
        banks: int,
        prefetch_cycles: float,
        count: int,
    ) -> list[Tiles]:
        """Splitting sums multiplies the candidates, so it is tried only where it may help."""
        whole_sums = self._tile_grid(option, False)
        found = whole_sums.best(resident, banks, prefetch_cycles, count)
        may_help = count > 1 or not found or whole_sums.is_wasteful(found[0], resident)
        if option.has_sums and may_help:
            found += self._tile_grid(option, True).best(resident, banks, prefetch_cycles, count)
        return _best(found, count)


def option_for(tiles: Tiles, options: Sequence[Option]) -> Option:
    """The option that a tiling was made from."""
    wanted = tiles.intrinsic, {tiled.axis: tiled.loop for tiled in tiles.axes}
    return next(option for option in options if option.identity == wanted)


def _best(found: list[Tiles], count: int) -> list[Tiles]:
    return sorted(found, key=lambda tiles: tiles.estimate.cycles)[:count]
