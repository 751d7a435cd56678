"""Choosing the next token from its logits."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.checks import check_count


class Sampler:
    """It is greedy at a temperature of 0, and if it is told nothing."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int
    ) -> None:
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        if not 0 <= temperature < math.inf:
            raise TilewrightError(f"the temperature must be 0 or more, not {temperature}")
        if top_p is not None and not 0 < top_p <= 1:
            raise TilewrightError(f"top-p must be above 0 and at most 1, not {top_p}")
        check_count("top-k", 1 if top_k is None else top_k, least=1)
        check_count("the seed", seed, least=0)
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p or 1
        self._random = np.random.default_rng(seed)

    def choose(self, logits: NDArray[Any]) -> int:
        if not self._temperature:
            return int(logits.argmax())
        best = np.argsort(-logits, kind="stable")[: self._top_k]
        with np.errstate(over="ignore"):
            weights = np.exp((logits[best].astype(np.float64) - logits.max()) / self._temperature)
        totals = weights.cumsum()
        # The fewest tokens whose probabilities reach top-p.
        kept = totals[: np.searchsorted(totals, self._top_p * totals[-1]) + 1]
        return int(best[np.searchsorted(kept, self._random.random() * kept[-1], side="right")])
