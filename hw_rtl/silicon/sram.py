"""SRAM macros with a read and a write port, from a model fitted to CACTI 7 at 45 nm."""

import math
from typing import NamedTuple

from tilewright.accel.timing import ceil_div
from tilewright.hw_rtl.silicon.technology import fitted

WIDEST_BYTES = 16
"""CACTI's wider macros are mostly wiring, so a designer sets narrow ones side by side."""

LARGEST_KIB = 512
"""Of those that the model was fitted to."""


class Sram(NamedTuple):
    area_mm2: float
    leakage_mw: float
    access_ns: float


def macro_features(kib: float, word_bytes: float) -> dict[str, dict[str, float]]:
    """What each figure of one macro is linear in. Cells grow with the capacity, amplifiers with
    the width, and wires with the side."""
    return {
        "area_mm2": {"kib": kib, "word_bytes": word_bytes},
        "leakage_mw": {"kib": kib, "side": math.sqrt(kib)},
        "access_ns": {"fixed": 1, "side": math.sqrt(kib)},
    }


def sram(bits: int, words: int, copies: int = 1) -> Sram:
    """Memories of `words` of `bits` each, cut into as few equal macros as will hold them."""
    across = ceil_div(bits, 8 * WIDEST_BYTES)
    word_bytes = bits / 8 / across
    down = math.ceil(word_bytes * words / 1024 / LARGEST_KIB)
    weights, count = fitted()["sram"], copies * across * down
    area, leakage, access = (
        sum(weights[figure].get(name, 0) * amount for name, amount in features.items())
        for figure, features in macro_features(word_bytes * words / 1024 / down, word_bytes).items()
    )
    return Sram(count * area, count * leakage, access)
