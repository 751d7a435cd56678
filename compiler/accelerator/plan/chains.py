"""Deciding which consecutive stages run together, in bands."""

import math
from collections.abc import Collection, Mapping, Sequence

from tilewright.accel.memories import Memory, bank_bytes, capacity_bytes
from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.plan.groups import Chain, Stage, least_cycles, outside_values
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.stmt import blocks
from tilewright.compiler.schedule.fits import group_sizes
from tilewright.compiler.schedule.regions import inner_loops, read_window
from tilewright.compiler.schedule.tree import has_own_axes

_LONGEST_CHAIN = 6

_SMALL_TENSORS_THAT_FIT = 3
"""A tensor is small if the scratchpad holds this many of it: a layer's input, its result and one
more for a skip connection. Small tensors can stay on chip whole, so they need no bands."""


def form_chains(
    stages: Sequence[Stage], read_counts: Mapping[Value, int], search: TilingSearch
) -> list[Chain]:
    """`read_counts` says how often the whole program reads each value, its outputs included."""
    capacity = capacity_bytes(Memory.ACTIVATION, search.config)
    results = (stage.output for stage in stages)
    small = {value for value in results if _SMALL_TENSORS_THAT_FIT * value.size_bytes <= capacity}
    stretches: list[list[Stage]] = []
    for stage in stages:
        if stretches and _can_follow(stretches[-1][-1], stage, read_counts, small):
            stretches[-1].append(stage)
        else:
            stretches.append([stage])
    return [chain for stretch in stretches for chain in _cheapest_cuts(stretch, small, search)]


def _can_follow(
    producer: Stage, consumer: Stage, read_counts: Mapping[Value, int], small: Collection[Value]
) -> bool:
    value = producer.output
    if value not in consumer.inputs or read_counts[value] > 1:
        return False
    if producer.packs_activations or consumer.packs_activations:
        return False
    if value in small and consumer.output in small:
        return False
    position = consumer.inputs.index(value)
    is_reshaped = consumer.buffers[position].shape != producer.buffers[-1].shape
    is_reshaped |= consumer.is_in_part(position)
    if is_reshaped or not (has_own_axes(producer.kernel) and has_own_axes(consumer.kernel)):
        return False
    return _reads_whole_groups(consumer, position, producer)


def _reads_whole_groups(consumer: Stage, position: int, producer: Stage) -> bool:
    """A band computes only what is read. Its loop over groups can be split only if that is all."""
    (block,), body = blocks(producer.kernel.body), consumer.kernel.body
    if not (grouped := group_sizes(block)):
        return True
    window = read_window(consumer.buffers[position], blocks(body), inner_loops(body))
    loops = (index.as_var() for index in block.indices)
    pairs = zip(loops, window.extents, strict=True)
    return all(extent == loop.extent for loop, extent in pairs if loop and loop in grouped)


def _cheapest_cuts(
    stages: Sequence[Stage], small: Collection[Value], search: TilingSearch
) -> list[Chain]:
    """Cut stages that could all be chained, by dynamic programming. `best[n]` is the cheapest way
    to run the first n of them, as its cycles and its chains. It is some shorter `best[start]`,
    followed by one chain from `start` to n."""
    if len(stages) == 1:
        return [tuple(stages)]
    best: list[tuple[float, list[Chain]]] = [(0.0, [])]
    for stop in range(1, len(stages) + 1):
        ways = []
        for start in reversed(range(max(stop - _LONGEST_CHAIN, 0), stop)):
            (cycles, chains), last = best[start], tuple(stages[start:stop])
            ways.append((cycles + _likely_cycles(last, small, search), [*chains, last]))
        best.append(min(ways, key=lambda way: way[0]))
    return best[-1][1]


def _likely_cycles(chain: Chain, small: Collection[Value], search: TilingSearch) -> float:
    """What stays on chip is decided later, so this is the best of three guesses: nothing, the small
    inputs, or those and a small result. The chain must fit even if the answer is nothing."""
    all_banks = search.config.sram.activation_banks
    cycles = least_cycles(chain, search, (), all_banks)
    if cycles == math.inf:
        return cycles
    ends = [value for value in outside_values(chain) if value in small]
    inputs = [value for value in ends if value is not chain[-1].output]
    for resident in {tuple(inputs), tuple(ends)} - {()}:
        taken = ceil_div(sum(value.size_bytes for value in resident), bank_bytes(search.config))
        cycles = min(cycles, least_cycles(chain, search, resident, all_banks - taken))
    return cycles
