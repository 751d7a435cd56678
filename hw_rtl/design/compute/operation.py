"""Every instruction of the compute pipeline, decoded into one set of fields."""

import dataclasses
from typing import Any

from amaranth import Const, Module, Mux, Shape, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.codec import field_limit
from tilewright.accel.config import Config
from tilewright.accel.isa import (
    PLACE,
    Alu,
    Depthwise,
    Elementwise,
    ElementwiseOp,
    Gemm,
    Instruction,
    Lookup,
    Pool,
    PoolOp,
    Result,
    Scan,
    Sliding,
    SparseGemm,
    Weighted,
    Windowed,
)
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import vector_bytes
from tilewright.accel.timing import result_cycles
from tilewright.accel.units.array import tile_inputs
from tilewright.accel.units.pipeline import PipelineUnit
from tilewright.hw_rtl.design.compute import alu_fields
from tilewright.hw_rtl.design.operands import operand_layout, word_layout

_CLASSES = (Gemm, Depthwise, Scan, Pool, Elementwise, Lookup)
_RESCALE_FIELDS = ("multiplier", "shift", "output_zero", "low", "high")


def operation_layout(config: Config) -> data.StructLayout:
    """The operands of the pipeline's instructions by name, a flag per mnemonic, and what follows.
    The ALU's are the widest, if it is built."""
    operands: dict[str, Shape] = {}
    for cls in _CLASSES:
        operands |= operand_layout(cls, config).members
    del operands["op"]
    if config.units.alu:
        for own, shape in operand_layout(Alu, config).members.items():
            name = alu_fields.RENAMED.get(own, own)
            if name in operands and shape.width > operands[name].width:
                operands[name] = shape
        operands["other"] = operands["input"]
    block_stride = range(4 * config.gemm.block_out + 1)
    derived = {
        "weighted": 1,  # the array does the work
        "per_channel": 1,  # bias, multiplier and shift come from the parameter scratchpad
        "convolves": 1,  # each channel alone
        "slides": 1,
        "holds_other": 1,  # the second input is read once for each block of channels
        "maximum": 1,
        "subtract": 1,
        "multiply": 1,
        "prelu": 1,
        "clamps": 1,
        "output_item_shift": 2,  # the base-2 logarithm of a result's bytes
        **{f"{name}_block_stride": block_stride for name in ("input", "other", "output")},
        "arithmetic": alu_fields.alu_layout(config),
        "block": range(config.gemm.block_out + 1),  # channels in a whole block
        "k_step": range(vector_bytes(config) + 1),  # of `depth`, what one iteration takes
        "k_stride": PLACE.bits(config),
        "last_turn": range(result_cycles(Result.INT32, config)),
    }
    classes: list[type[Instruction]] = [*_CLASSES, Alu]
    if config.gemm.is_sparse:
        classes.append(SparseGemm)
    return data.StructLayout(operands | {cls.mnemonic: 1 for cls in classes} | derived)


def is_running(op: Any, cls: type[Instruction], config: Config) -> Value:
    """Its flag; or a constant if its unit is left out, so that synthesis drops what it guards."""
    return op[cls.mnemonic] if cls in machine_of(config).unit_of else Const(0)


def streams_positions(op: Any, config: Config) -> Value:
    """Whether its loops over positions are inside those over tiles: a systolic array's gemm."""
    return op.gemm if config.gemm.is_systolic else Const(0)


def _neutral_values(config: Config) -> dict[str, int]:
    """What a field holds for an instruction that lacks it: one tap, no padding, no rescaling."""
    defaults: dict[str, Any] = {
        field.name: field.default for cls in _CLASSES for field in dataclasses.fields(cls)
    }
    del defaults["op"], defaults["waits"]
    return defaults | {
        name: field_limit(Gemm, name, config) for name in ("row_limit", "column_limit")
    }


class Decoder(wiring.Component):
    """Combinational. The word of another unit's instruction gives any fields."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._units = [unit for unit in machine_of(config).units if isinstance(unit, PipelineUnit)]
        super().__init__(
            {"word": In(word_layout(config, self._units)), "op": Out(operation_layout(config))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        neutral = _neutral_values(self._config)
        *classes, last = (cls for unit in self._units for cls in unit.instructions)
        with m.Switch(self.word.opcode[: max(cls.opcode for cls in (*classes, last)).bit_length()]):
            for cls in (*classes, last):
                with m.Default() if cls is last else m.Case(cls.opcode):
                    for name, value in (neutral | self._fields(m, cls, neutral)).items():
                        m.d.comb += self.op[name].eq(value)
        return m

    def _fields(
        self, m: Module, cls: type[Instruction], neutral: dict[str, int]
    ) -> dict[str, Value | int]:
        config, operands = self._config, self.word[cls.mnemonic]
        fields = {name: operands[name] for name in neutral if name in operands.shape().members}
        block = config.gemm.block_out if issubclass(cls, Windowed) else config.lanes
        fields |= {cls.mnemonic: 1, "clamps": 1, "block": block, "output_block_stride": block}
        fields["k_step"] = fields["k_stride"] = tile_inputs(config, sparse=cls is SparseGemm)
        if is_gemm := issubclass(cls, Gemm):
            fields["gemm"] = 1
        fields["input_block_stride"] = 0 if is_gemm else block
        if issubclass(cls, Windowed):
            requantizes = operands.result == Result.INT8
            last_turn: Value | int = 0
            for result in Result:
                turns = result_cycles(result, config)
                last_turn = Mux(operands.result == result, turns - 1, last_turn)
            is_raw = operands.result == Result.INT32
            fields |= {"last_turn": last_turn, "clamps": requantizes}
            fields["output_item_shift"] = Mux(is_raw, 2, 0)
            fields["output_block_stride"] = Mux(is_raw, 4 * block, block)
            fields.setdefault("advance", operands.kernel_width)
            # A raw int32 goes through the requantiser, which must leave it alone.
            for name in fields.keys() & _RESCALE_FIELDS:
                fields[name] = Mux(requantizes, fields[name], neutral[name])
            if issubclass(cls, Weighted):
                fields |= {"weighted": 1, "per_channel": requantizes}
            fields.setdefault("first_width", operands.kernel_width)
        if is_gemm:
            paired_turns = result_cycles(Result.INT8, config, combines=1)
            fields["last_turn"] = Mux(operands.combines, paired_turns - 1, last_turn)
            fields["other_block_stride"] = block
        if issubclass(cls, Sliding):
            fields |= {"convolves": 1, "slides": operands.advance != operands.kernel_width}
        if cls is Scan:
            # To the sequencer, the next row of results is only more lines.
            fields |= {"slides": 1, "y_stride": operands.ky_stride}
        if cls is Lookup:
            fields["looks_up"] = 1
        if cls is Pool:
            fields["maximum"] = operands.op == PoolOp.MAX
        if is_gemm or cls is Elementwise:
            fields["subtract"] = operands.op == ElementwiseOp.SUBTRACT
            fields["multiply"] = operands.op.matches(ElementwiseOp.MULTIPLY, ElementwiseOp.PRELU)
            fields["prelu"] = operands.op == ElementwiseOp.PRELU
        if is_gemm:
            fields["prelu"] &= operands.combines
        if cls is Elementwise:
            fields["kernel_height"] = 2  # one tap per input
            moves = operands.other_y_stride.any() | operands.other_x_stride.any()
            fields["holds_other"] = fields["multiply"] & ~moves
            for side in ("input", "other"):
                fields[f"{side}_block_stride"] = Mux(operands[f"{side}_repeats"], 0, block)
        if cls is Alu:
            fields |= alu_fields.decode(m, operands, self.op.arithmetic, config)
        # Constants let synthesis drop what a unit that is left out would do.
        if not config.units.lookup:
            fields["looks_up"] = 0
        if not config.units.elementwise:
            fields["combines"] = 0
        return fields
