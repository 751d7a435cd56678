"""Counts of the structures that each unit is built from. Resources are linear in them."""

import math

from tilewright.accel.config import Config
from tilewright.accel.machine import FIRST_ENGINES, machine_of
from tilewright.accel.memories import Memory, bank_bytes, row_bytes, row_count
from tilewright.accel.packed_weights import can_pack, group_size
from tilewright.accel.timing import LINE_COLUMNS, TABLE_FILL_BYTES, TABLE_FILL_STEPS, scanned_lines
from tilewright.hw_rtl.synthesis.ram_mapping import RamMapping, map_ram

Features = dict[str, float]

_COLUMN_WITHOUT_MAXIMUM = 0.42
"""The share of an accumulator's LUTs that is left without pooling, as `synth` finds for `tiny`."""

_OPERAND_BITS = 9


def unit_features(config: Config) -> dict[str, Features]:
    """Logic is named for its unit. Memories cost the same in any unit, so they share names."""
    features = {
        unit: {f"{unit}.{name}": count for name, count in counts.items()}
        for unit, counts in _logic(config).items()
    }
    for unit, mapping in _rams(config).items():
        features[unit] |= {f"ram.{name}": count for name, count in mapping._asdict().items()}
    return features


def _logic(config: Config) -> dict[str, Features]:
    rows, columns, lanes = config.gemm.block_in, config.gemm.block_out, config.lanes
    bus_bytes = config.dram.bytes_per_cycle
    address_bits = math.log2(row_count(Memory.ACTIVATION, config))
    # Without the elementwise unit, a lane only passes its input on, as a shared column does.
    scaling_lanes = lanes * config.units.elementwise
    vector_columns = columns if config.units.pool else lanes * config.units.lookup
    alu_lanes, move_lanes = lanes * config.units.alu, lanes * config.units.move
    # The ALU's lanes stand in for those columns' adders.
    adders = (columns - alu_lanes) * (1 if config.units.pool else _COLUMN_WITHOUT_MAXIMUM)
    buffered_lines = (scanned_lines(config) - 1) * config.units.line_buffers
    # With fewer lanes than columns, each lane chooses among several columns.
    return {
        "array": {
            "multipliers": rows * columns,
            "columns": columns,
            "scanning_multipliers": rows * columns * config.units.line_buffers,
        },
        "accumulators": {"columns": adders, "alu_lanes": alu_lanes},
        "requantizer": {
            "lanes": lanes,
            "shared_columns": columns - lanes,
            "alu_lanes": alu_lanes,
            "combining_lanes": scaling_lanes,
        },
        "vector": {
            "lanes": scaling_lanes,
            "tables": lanes * config.units.lookup,
            "pooling_lanes": lanes * config.units.pool,
            "shared_columns": max(vector_columns - scaling_lanes, 0),
        },
        "line_buffers": {"buffered_columns": buffered_lines * columns},
        "unpacker": {
            "fixed": config.units.unpacker,
            "weights": group_size(config) * (config.units.unpacker and can_pack(config)),
        },
        "alu": {"fixed": config.units.alu, "lanes": alu_lanes},
        "move": {
            "fixed": config.units.move,
            "lanes": move_lanes,
            "rotator_bytes": move_lanes * math.log2(lanes),
        },
        "sequencer": {
            "fixed": 1,
            "address_bits": address_bits,
            "inputs": max(rows, columns),
            "pool": config.units.pool,
            "alu": config.units.alu,
            "alu_lanes": alu_lanes,
            "move_lanes": move_lanes,
        },
        "activation_memory": _activation_features(config),
        "weight_memory": {"fixed": 1, "pieces": _pieces(Memory.WEIGHT, config)},
        "parameter_memory": {"fixed": 1, "pieces": _pieces(Memory.PARAMETER, config)},
        "dma": {"fixed": 1, "bus_bytes": bus_bytes},
        "frontend": {"fixed": _engine_growth(config), "address_bits": address_bits},
        "control": {"fixed": _engine_growth(config)},
    }


def _rams(config: Config) -> dict[str, RamMapping]:
    """The scratchpads and tables, under the units that hold them."""

    def rows_of(memory: Memory, pieces: int) -> RamMapping:
        bits = 8 * row_bytes(memory, config)
        return map_ram(bits, row_count(memory, config), bits // pieces)

    tables = config.lanes * config.units.lookup
    lines = (scanned_lines(config) - 1) * config.units.line_buffers
    width = _activation_row_bytes(config)
    halves, words = 2 * config.sram.activation_banks, bank_bytes(config) // (2 * width)
    return {
        "accumulators": rows_of(Memory.ACCUMULATOR, 1),
        "vector": map_ram(8 * TABLE_FILL_BYTES, TABLE_FILL_STEPS, copies=tables),
        "line_buffers": map_ram(_OPERAND_BITS * config.gemm.block_out, LINE_COLUMNS, copies=lines),
        "activation_memory": map_ram(8 * width, words, granule_bits=8, copies=halves),
        "weight_memory": rows_of(Memory.WEIGHT, _pieces(Memory.WEIGHT, config)),
        "parameter_memory": rows_of(Memory.PARAMETER, _pieces(Memory.PARAMETER, config)),
    }


def _engine_growth(config: Config) -> float:
    """Each engine has a queue and counters, of which about half are for each engine again."""
    growth = len(machine_of(config).engines) / len(FIRST_ENGINES)
    return growth * (1 + growth) / 2


def _activation_features(config: Config) -> Features:
    width, banks = _activation_row_bytes(config), config.sram.activation_banks
    engines = len(machine_of(config).on_chip_engines)
    ports = 2 * config.dram.bytes_per_cycle + engines * config.lanes
    ports += engines * max(config.gemm.block_in, config.gemm.block_out)
    ports += config.lanes * config.units.elementwise
    # Of a read port and a write port. The transfers have one pair, and an epilogue only reads.
    pairs = 1 + engines + config.units.elementwise / 2
    return {
        "banks": banks * pairs / 2,
        "bank_bytes": banks * width * pairs / 2,
        "rotator_bytes": (ports + 2 * pairs * width) * math.log2(width),
    }


def _activation_row_bytes(config: Config) -> int:
    return max(config.gemm.block_in, config.gemm.block_out, config.dram.bytes_per_cycle)


def _pieces(memory: Memory, config: Config) -> int:
    """Beats per row, each of which has a write enable."""
    size = row_bytes(memory, config)
    return size // math.gcd(size, config.dram.bytes_per_cycle)
