import dataclasses

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tilewright.accel.codec import (
    bit_fields,
    decode,
    encode,
    word_count,
)
from tilewright.accel.config import Config
from tilewright.accel.isa import (
    EXTENSION_OPCODE,
    INSTRUCTIONS,
    NO_WAITS,
    SPARSE_INSTRUCTIONS,
    End,
    Gemm,
    IllegalInstruction,
    Load,
    LoadParameters,
    LoadWeights,
    Pool,
    PoolOp,
    Rounding,
    with_waits,
)
from tilewright.accel.timing import WORD_BYTES

TINY = Config.load("tiny")
HUGE = Config().override({"sram.activation_kib": 4096, "sram.weight_kib": 4096})
OPERATIONS = [cls for cls in INSTRUCTIONS.values() if cls is not End]


def word(instruction):
    return int.from_bytes(encode([instruction], TINY), "little")


# These words are written out from the field widths, since a shared table shares its bugs.
def test_end_holds_its_opcode_and_waits():
    end = End(waits=(0x12, 0x34, 0x56, 0x78))
    assert encode([end], TINY) == b"\x01\x12\x34\x56\x78" + bytes(59)


def test_load_weights_has_this_encoding():
    instruction = LoadWeights(dram=0x89ABCDEF, rows=3, row=0x1FF, waits=(0, 0, 1, 0))
    assert word(instruction) == 0xFF8_00003_89ABCDEF_00_01_00_00_04


def test_load_has_this_encoding():
    instruction = Load(dram=7, address=0x7FFF, length=9, rows=2, planes=3, plane_stride=5)
    assert (
        word(instruction) == 2 | 7 << 40 | 0x7FFF << 72 | 9 << 87 | 2 << 110 | 3 << 126 | 5 << 221
    )


def test_pool_has_this_encoding_with_signed_fields_in_twos_complement():
    instruction = Pool(input_zero=-2, rounding=Rounding.EVEN, op=PoolOp.MAX, shift=63)
    shape = 1 << 40 | 1 << 52 | 1 << 64
    requantization = 0xFE << 174 | 2 << 182 | 0x80 << 192 | 0x7F << 200
    window = 1 << 208 | 1 << 216 | 1 << 292 | 1 << 309
    own = 1 << 337 | 1 << 338 | 63 << 369
    assert word(instruction) == 8 | shape | requantization | window | own


@pytest.mark.parametrize("config", [TINY, HUGE], ids=["tiny", "huge"])
@pytest.mark.parametrize("cls", [*OPERATIONS, *SPARSE_INSTRUCTIONS])
def test_every_field_holds_its_extremes_and_refuses_what_lies_beyond(cls, config):
    if cls in SPARSE_INSTRUCTIONS:
        config = config.override({"gemm.sparsity": "2:4"})
    for field in bit_fields(cls, config):
        for value in (field.low, field.high):
            program = [cls(**{field.name: value}), End()]
            assert decode(encode(program, config), config) == program
        for value in (field.low - 1, field.high + 1):
            with pytest.raises(IllegalInstruction, match=f"1 .{cls.mnemonic}.: {field.name} = "):
                encode([Load(), cls(**{field.name: value})], config)


@pytest.mark.parametrize("distance", [-1, 256])
def test_a_wait_that_does_not_fit_is_refused(distance):
    with pytest.raises(IllegalInstruction, match="outside 0 to 255"):
        encode([Gemm(waits=(0, distance, 0, 0))], TINY)


def test_decoding_stops_at_the_end():
    assert decode(encode([Load(), End(), Gemm()], TINY), TINY) == [Load(), End()]


def test_zeroed_memory_is_not_a_program():
    with pytest.raises(IllegalInstruction, match="opcode 0 does not exist"):
        decode(bytes(64), TINY)


def test_a_truncated_program_is_refused():
    with pytest.raises(IllegalInstruction, match="no 'end'"):
        decode(encode([Load(), End()], TINY)[:-1], TINY)


@settings(deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_any_bytes_are_refused_or_decode_to_the_bits_that_they_hold(random):
    code = random.randbytes(WORD_BYTES)
    assume(code[0] != EXTENSION_OPCODE)  # That word is only a part of the next instruction.
    try:
        first = decode(code + encode([End()], TINY), TINY)[0]
    except IllegalInstruction as error:
        assert str(error).startswith("instruction 0")
        return
    used_bits = 40 + sum(field.width for field in bit_fields(type(first), TINY))
    assert word(first) == int.from_bytes(code, "little") % (1 << used_bits)


def test_a_built_in_instruction_is_a_frozen_value_that_refuses_unknown_fields():
    load = LoadWeights(rows=2, dram=64)
    assert load == dataclasses.replace(LoadWeights(dram=64), rows=2) != LoadWeights()
    assert load != LoadParameters(rows=2, dram=64)
    assert len({load, with_waits(load, NO_WAITS)}) == 1
    assert repr(load) == "LoadWeights(waits=(0, 0, 0, 0), dram=64, rows=2, row=0)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        load.rows = 3
    with pytest.raises(TypeError, match="LoadWeights has no field 'rwos'"):
        LoadWeights(rwos=2)


def test_only_bits_beyond_the_first_word_bring_an_extension_before_it():
    short, long = Gemm(looks_up=1, combines=1), Gemm(combines=1, final_high=-128)
    code = encode([short, long, End()], TINY)
    assert code[::WORD_BYTES] == bytes([Gemm.opcode, 127, Gemm.opcode, End.opcode])
    assert [word_count(op, TINY) for op in (short, long)] == [1, 2]
    last = bit_fields(Gemm, TINY)[-1]
    extension = int.from_bytes(code[WORD_BYTES + 1 : 2 * WORD_BYTES], "little")
    assert extension == 1 << last.offset + last.width - 1 - 8 * WORD_BYTES
