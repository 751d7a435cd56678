"""What an FPGA's resources are linear in: each unit's structures, and the cells of its RAMs."""

from tilewright.accel.config import Config
from tilewright.hw_rtl.synthesis import structures
from tilewright.hw_rtl.synthesis.ram_mapping import extra_layers, map_ram
from tilewright.hw_rtl.synthesis.structures import Features


def unit_features(config: Config) -> dict[str, Features]:
    """Logic is named for its unit. Memories cost the same in any unit, so they share names."""
    logic = structures.logic(config)
    # A multiplier of LUTs is a structure of its own. To a chip, it is a multiplier like any other.
    cells = "systolic_cells" if config.gemm.is_systolic else "multipliers"
    logic["array"][cells] -= config.lut_multipliers
    logic["array"][f"lut_{cells}"] = config.lut_multipliers
    for unit, queues in structures.queues(config).items():
        logic[unit]["deep_queue_bits"] = sum(
            queue.copies * queue.bits * extra_layers(queue.words) for queue in queues
        )
    features = {
        unit: {f"{unit}.{name}": count for name, count in counts.items()}
        for unit, counts in logic.items()
    }
    for unit, rams in structures.rams(config).items():
        for ram in rams:
            for name, count in map_ram(*ram)._asdict().items():
                features[unit][f"ram.{name}"] = features[unit].get(f"ram.{name}", 0) + count
    return features
