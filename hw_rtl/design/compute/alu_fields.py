"""What an `alu` instruction tells the pipeline, beyond the fields that all instructions have.

A lane combines a `term` with what came `before`, as an accumulator does. Operand a is the term,
and b comes before it: as a number, as a row, or as the term of an earlier step. The one exception
is `swapped`, which lets a row of a be read beside the bytes of b.
"""

from typing import Any

from amaranth import Module, Mux, Value, signed
from amaranth.lib import data
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.isa import AluOp, Fold, Storage
from tilewright.accel.timing import ITEM_BYTES
from tilewright.hw_rtl.design.signals import named

WORD = signed(32)
RENAMED = {
    "a": "input",
    "a_y_stride": "y_stride",
    "a_x_stride": "x_stride",
    "a_repeats": "input_repeats",
    "b_y_stride": "other_y_stride",
    "b_x_stride": "other_x_stride",
    "zero": "output_zero",
}
"""The fields that the pipeline knows by other names."""
_STORAGE = range(len(Storage))


def alu_layout(config: Config) -> data.StructLayout:
    """All zeros for any other instruction, which makes the lanes add."""
    return data.StructLayout(
        {
            "function": range(len(AluOp)),
            "number": WORD,  # b, or what a fold starts from
            "folds": 1,
            "folds_lanes": 1,
            "gathers": 1,
            "a_in": _STORAGE,
            "b_in": _STORAGE,
            "a_last_piece": range(config.lanes),
            "b_last_piece": range(config.lanes),
            "swapped": 1,  # b is the term, and a comes before it
            "b_is_term": 1,  # in steps of its own, or because it is swapped
            "writes_rows": 1,
        }
    )


def alu_step_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "reads": 1,  # a piece of a term: a row, a vector of bytes or an entry of a table
            "storage": _STORAGE,
            "piece": range(config.lanes),
            "elements": range(config.lanes + 1),  # the lanes that the term reaches
            "passes": 1,  # the term is kept as it is
            "halves": exact_log2(config.lanes),  # one-hot: lane j takes lane `j + halves`
        }
    )


def item_shift(storage: Value) -> Value:
    """The base-2 logarithm of an element's bytes; 0 outside the activation scratchpad."""
    return Mux(storage == Storage.INT32, 2, storage == Storage.INT16)


def is_bytes(storage: Value) -> Value:
    return storage.matches(*ITEM_BYTES)


def decode(m: Module, alu: Any, own: Any, config: Config) -> dict[str, Value | int]:
    """Sets `own` from the instruction `alu`, and returns the pipeline's other fields."""

    def block_stride(storage: Value, repeats: Value | int = 0) -> Value:
        size = Mux(storage == Storage.ROWS, 1, config.lanes << item_shift(storage))
        return Mux(repeats, 0, size)

    def last_piece(storage: Value, repeats: Value | int = 0) -> Value:
        return Mux(repeats, 0, Mux(storage == Storage.INT32, 3, storage == Storage.INT16))

    folds, folds_lanes = alu.fold != Fold.NONE, alu.fold == Fold.LANES
    a_in_rows, b_in_rows = alu.a_in == Storage.ROWS, alu.b_in == Storage.ROWS
    swapped, gathers = named(m, a_in_rows & is_bytes(alu.b_in), "swapped"), alu.op == AluOp.GATHER
    limit = 1 << WORD.width - 1
    identity = Mux(alu.op == AluOp.ADD, 0, Mux(alu.op == AluOp.MINIMUM, limit - 1, -limit))
    m.d.comb += [
        own.function.eq(alu.op),
        own.number.eq(Mux(folds, identity, alu.b)),
        own.folds.eq(folds),
        own.folds_lanes.eq(folds_lanes),
        own.gathers.eq(gathers),
        own.a_in.eq(alu.a_in),
        own.b_in.eq(alu.b_in),
        own.a_last_piece.eq(last_piece(alu.a_in, alu.a_repeats)),
        own.b_last_piece.eq(Mux(gathers, config.lanes - 1, last_piece(alu.b_in, alu.b_repeats))),
        own.swapped.eq(swapped),
        own.b_is_term.eq(is_bytes(alu.b_in) | a_in_rows & b_in_rows),
        own.writes_rows.eq(alu.output_in == Storage.ROWS),
    ]
    return {name: alu[own_name] for own_name, name in RENAMED.items()} | {
        "input_block_stride": block_stride(alu.a_in, alu.a_repeats),
        "k_step": Mux(folds_lanes, config.lanes, 1),
        "k_stride": Mux(folds_lanes, block_stride(alu.a_in), alu.k_stride),
        "other": alu.b,
        "other_block_stride": block_stride(alu.b_in, alu.b_repeats),
        "other_repeats": alu.b_repeats | gathers,
        "output_block_stride": block_stride(alu.output_in),
        "output_item_shift": item_shift(alu.output_in),
        "clamps": alu.clamps,
        "resume": swapped | b_in_rows & ~a_in_rows,
        "last_turn": Mux(folds_lanes, 0, last_piece(alu.output_in)),
    }
