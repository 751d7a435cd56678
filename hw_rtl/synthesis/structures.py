"""Counts of the structures that each unit is built from, whatever it is built in. The FPGA's
resources and the silicon's gates are both linear in them."""

import math
from typing import NamedTuple

from tilewright.accel.codec import WORD_BITS, bit_fields
from tilewright.accel.config import Config
from tilewright.accel.isa import OPCODE_BITS
from tilewright.accel.machine import FIRST_ENGINES, machine_of
from tilewright.accel.memories import (
    Memory,
    bank_bytes,
    bank_row_bytes,
    row_beat_bytes,
    row_bytes,
    row_count,
    vector_bytes,
)
from tilewright.accel.packed_weights import can_pack, group_size
from tilewright.accel.sparse_weights import index_row_bytes
from tilewright.accel.timing import (
    LINE_COLUMNS,
    TABLE_FILL_BYTES,
    TABLE_FILL_STEPS,
    scanned_lines,
    tag_depth,
)
from tilewright.accel.units.systolic import crossing_latency, preload_latency

Features = dict[str, float]

_COLUMN_WITHOUT_MAXIMUM = 0.42
"""The share of an accumulator's logic that is left without pooling, as `synth` finds for `tiny`."""

_OPERAND_BITS = 9
_COUNT_BITS = 27
"""Of the number of the instruction that a queued one waits for, on each engine."""
_DECODED_BITS = 4
"""Beside a buffered word and its engine."""
_TAG_FLAG_BITS = 9
_STEP_BITS = 64
"""Roughly, of a step as it waits for the systolic array, less its address and mask."""


class Ram(NamedTuple):
    bits: int
    words: int
    granule_bits: int | None = None
    """What is written at a time, if not the whole word."""
    copies: int = 1


def logic(config: Config) -> dict[str, Features]:
    """By unit."""
    rows, columns, lanes = config.gemm.block_in, config.gemm.block_out, config.lanes
    address_bits = math.log2(row_count(Memory.ACTIVATION, config))
    is_systolic = config.gemm.is_systolic
    # Without the elementwise unit, a lane only passes its input on, as a shared column does.
    scaling_lanes = lanes * config.units.elementwise
    vector_columns = columns if config.units.pool else lanes * config.units.lookup
    alu_lanes, move_lanes = lanes * config.units.alu, lanes * config.units.move
    # The ALU's lanes stand in for those columns' adders.
    adders = (columns - alu_lanes) * (1 if config.units.pool else _COLUMN_WITHOUT_MAXIMUM)
    # With fewer lanes than columns, each lane chooses among several columns.
    return {
        "array": _systolic_array(rows, columns) if is_systolic else _broadcast_array(config),
        "accumulators": {
            "columns": adders,
            "alu_lanes": alu_lanes,
            "systolic_columns": columns * is_systolic,
        },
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
        "line_buffers": {"buffered_columns": _buffered_lines(config) * columns},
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
            "inputs": vector_bytes(config),
            "pool": config.units.pool,
            "alu": config.units.alu,
            "alu_lanes": alu_lanes,
            "move_lanes": move_lanes,
            "systolic": is_systolic,
            "delayed_bits": _delayed_bits(config) * is_systolic,
        },
        "activation_memory": _activation_memory(config),
        "weight_memory": {"fixed": 1, "pieces": _pieces(Memory.WEIGHT, config)},
        "parameter_memory": {"fixed": 1, "pieces": _pieces(Memory.PARAMETER, config)},
        "dma": {"fixed": 1, "bus_bytes": config.dram.bytes_per_cycle},
        "frontend": {"fixed": _engine_growth(config), "address_bits": address_bits},
        "control": {"fixed": _engine_growth(config)},
    }


def rams(config: Config) -> dict[str, list[Ram]]:
    """The scratchpads and tables, under the units that hold them. All have a clocked read."""

    def rows_of(memory: Memory, granule_bytes: int) -> Ram:
        return Ram(8 * row_bytes(memory, config), row_count(memory, config), 8 * granule_bytes)

    def filled_by_beats(memory: Memory) -> Ram:
        return rows_of(memory, row_beat_bytes(memory, config))

    tables, width = config.lanes * config.units.lookup, bank_row_bytes(config)
    halves, words = 2 * config.sram.activation_banks, bank_bytes(config) // (2 * width)
    line_bits = _OPERAND_BITS * config.gemm.block_out
    weights = filled_by_beats(Memory.WEIGHT)
    indices = [weights._replace(bits=8 * index_row_bytes(config))] * config.gemm.is_sparse
    return {
        "accumulators": [rows_of(Memory.ACCUMULATOR, row_bytes(Memory.ACCUMULATOR, config))],
        "vector": [Ram(8 * TABLE_FILL_BYTES, TABLE_FILL_STEPS, copies=tables)],
        "line_buffers": [Ram(line_bits, LINE_COLUMNS, copies=_buffered_lines(config))],
        "activation_memory": [Ram(8 * width, words, granule_bits=8, copies=halves)],
        "weight_memory": [weights, *indices],
        "parameter_memory": [filled_by_beats(Memory.PARAMETER)],
    }


def queues(config: Config) -> dict[str, list[Ram]]:
    """Those whose depths are keys: of instructions, and of the bursts that are being read and
    written. They are read at once, with no clock."""
    machine = machine_of(config)
    waiting = [Ram(WORD_BITS + _DECODED_BITS + len(machine.engines), config.queues.fetch)]
    for engine in machine.engines:
        operand_bits = max(
            sum(field.width for field in bit_fields(cls, config))
            for unit in machine.units_on(engine)
            for cls in unit.instructions
        )
        bits = OPCODE_BITS + operand_bits + _COUNT_BITS * len(machine.engines)
        waiting.append(Ram(bits, config.queues.depth(engine)))
    places = row_count(Memory.ACTIVATION, config), *[config.dram.bytes_per_cycle] * 2
    place_bits = sum((count - 1).bit_length() for count in places)
    tag_bits = _TAG_FLAG_BITS + config.gemm.is_sparse + place_bits
    return {"frontend": waiting, "dma": [Ram(tag_bits, tag_depth(config), copies=2)]}


def _broadcast_array(config: Config) -> Features:
    return {
        "multipliers": config.multipliers,
        "columns": config.gemm.block_out,
        "scanning_multipliers": config.multipliers * config.has_line_buffers,
        "sparse_multipliers": config.multipliers * config.gemm.is_sparse,
    }


def _systolic_array(rows: int, columns: int) -> Features:
    """Triangles of registers skew the inputs and the weights, and line the sums up again."""
    sum_bits = 2 * _OPERAND_BITS + (rows - 1).bit_length()
    skewed_inputs, skewed_columns = math.comb(max(rows, columns), 2), math.comb(columns, 2)
    return {
        "systolic_cells": rows * columns,
        "skew_bits": _OPERAND_BITS * skewed_inputs + (_OPERAND_BITS + sum_bits) * skewed_columns,
    }


def _delayed_bits(config: Config) -> int:
    """Steps wait while a tile shifts into a systolic array, and again while they cross it."""
    address_bits = (row_count(Memory.ACTIVATION, config) - 1).bit_length()
    before = preload_latency(config) * (_STEP_BITS + address_bits + vector_bytes(config))
    return before + crossing_latency(config) * _STEP_BITS


def _buffered_lines(config: Config) -> int:
    return (scanned_lines(config) - 1) * config.has_line_buffers


def _engine_growth(config: Config) -> float:
    """Each engine has a queue and counters, of which about half are for each engine again."""
    growth = len(machine_of(config).engines) / len(FIRST_ENGINES)
    return growth * (1 + growth) / 2


def _activation_memory(config: Config) -> Features:
    width, banks = bank_row_bytes(config), config.sram.activation_banks
    engines = len(machine_of(config).on_chip_engines)
    ports = 2 * config.dram.bytes_per_cycle + engines * (config.lanes + vector_bytes(config))
    ports += config.lanes * config.units.elementwise
    # Of a read port and a write port. The transfers have one pair, and an epilogue only reads.
    pairs = 1 + engines + config.units.elementwise / 2
    is_uneven = bank_bytes(config).bit_count() > 1  # An address then finds its bank by comparing.
    return {
        "banks": banks * pairs / 2,
        "uneven_banks": banks * pairs / 2 * is_uneven,
        "bank_bytes": banks * width * pairs / 2,
        "rotator_bytes": (ports + 2 * pairs * width) * math.log2(width),
    }


def _pieces(memory: Memory, config: Config) -> int:
    """Beats per row, each of which has a write enable."""
    index_bytes = index_row_bytes(config) if memory == Memory.WEIGHT else 0
    return (row_bytes(memory, config) + index_bytes) // row_beat_bytes(memory, config)
