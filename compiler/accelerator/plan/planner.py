"""Planning the stages that the accelerator runs between two visits to the host."""

from collections.abc import Mapping, Sequence

from tilewright.accel.dram_timing import peak_bytes_per_cycle
from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.compiler.accelerator.plan.chains import form_chains
from tilewright.compiler.accelerator.plan.groups import Group, Stage, tilings_for
from tilewright.compiler.accelerator.plan.residency import choose_residents
from tilewright.compiler.accelerator.tiling.costs import BUS_PRICE
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.accelerator.tiling.tiles import RING_SHARE_AHEAD
from tilewright.compiler.graph.ir import Value


def plan_run(
    stages: Sequence[Stage], read_counts: Mapping[Value, int], search: TilingSearch
) -> list[Group]:
    """Form chains, choose the tensors that stay on chip between them, and tile each chain in the
    banks that are left. `read_counts` says how often the whole program reads each value."""
    chains = form_chains(stages, read_counts, search)
    rooms = choose_residents(chains, read_counts, search)

    config = search.config
    bytes_ahead = RING_SHARE_AHEAD * capacity_bytes(Memory.WEIGHT, config)
    most_prefetch_cycles = bytes_ahead / peak_bytes_per_cycle(config)
    groups, prefetch_cycles = [], 0.0
    for room in rooms:
        banks = room.tile_banks
        (tiling,) = tilings_for(room.chain, search, room.resident, len(banks), prefetch_cycles)
        groups.append(Group(room.chain, tiling, room.resident, banks))
        # Bus time that a group leaves idle goes to the weights of later groups.
        idle_cycles = tiling.estimate.cycles - tiling.estimate.bus_cycles * (1 + BUS_PRICE)
        prefetch_cycles = min(max(prefetch_cycles + idle_cycles, 0), most_prefetch_cycles)
    return groups
