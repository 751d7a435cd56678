"""Places for the multipliers. nextpnr's static placer gives each a random site near the one that it
wants, so the last of a crowd land across the die from their registers."""

import itertools
import re
from typing import Any

_MULTIPLIER = "MULT18X18D"
_BLOCK_COLUMNS = (4, 13, 22, 31, 40, 49, 58, 69, 78, 87, 96, 105, 114)
_BLOCK_ROWS = (10, 34, 58)
_WITHIN_BLOCK = (0, 1, 4, 5)

SITES = {
    "ecp5-85f": [
        f"X{x + place}/Y{y}/MULT18_{place}"
        for x, y, place in itertools.product(_BLOCK_COLUMNS, _BLOCK_ROWS, _WITHIN_BLOCK)
    ]
}
"""From left to right. The smaller parts have too few to need a plan."""


def pin_multipliers(cells: dict[str, Any], sites: list[str]) -> None:
    """Gives them the middle sites, in the order in which the design made them. That keeps each unit
    together, and puts the four products that one sum adds in one block."""
    names = sorted((name for name in cells if cells[name]["type"] == _MULTIPLIER), key=_made_order)
    spare_blocks = max(len(sites) - len(names), 0) // len(_WITHIN_BLOCK)
    for name, site in zip(names, sites[spare_blocks // 2 * len(_WITHIN_BLOCK) :], strict=False):
        cells[name]["attributes"]["BEL"] = site


def _made_order(name: str) -> list[int | str]:
    """Amaranth numbers the cells of each module."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
