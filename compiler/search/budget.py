"""Sharing trials out among tasks."""

import heapq
from collections.abc import Sequence


def share_trials(total: int, times: Sequence[float], limits: Sequence[int]) -> list[int]:
    """In proportion to each task's time. What one cannot use goes to the others."""
    counts = [0] * len(times)
    claims = [(-time, task) for task, time in enumerate(times) if limits[task] > 0]
    heapq.heapify(claims)
    for _ in range(min(total, sum(limits))):
        _, task = heapq.heappop(claims)
        counts[task] += 1
        if counts[task] < limits[task]:
            heapq.heappush(claims, (-times[task] / (2 * counts[task] + 1), task))
    return counts
