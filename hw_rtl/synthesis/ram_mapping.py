"""How Yosys builds a memory with one read and one write port on the ECP5."""

from typing import NamedTuple

from tilewright.accel.timing import ceil_div

# Each shape is bits by words. The costs are those that Yosys weighs the shapes by.
_BLOCK_SHAPES = ((1, 16384), (2, 8192), (4, 4096), (9, 2048), (18, 1024), (36, 512))
_BLOCK_BYTE_BITS = 9
_BLOCK_COST = 128
_LUT_RAM_BITS, _LUT_RAM_WORDS, _LUT_RAM_COST = 4, 16, 4
_MULTIPLEXER_COST = 0.5


class RamMapping(NamedTuple):
    blocks: int
    lut_rams: int
    multiplexer_bits: int
    """Two-way choices on the read side, where the words span several cells."""
    enables: int
    registers: int
    """Distributed RAM reads at once, so a register follows it."""


def map_ram(bits: int, words: int, granule_bits: int | None = None, copies: int = 1) -> RamMapping:
    """The cheapest way to hold `words` of `bits` each, written `granule_bits` at a time."""
    granule_bits = granule_bits or bits
    granules = bits // granule_bits

    def stacked(cell_words: int, blocks: int = 0, lut_rams: int = 0) -> RamMapping:
        layers = ceil_div(words, cell_words)
        enables = layers * granules if layers > 1 else 0
        return RamMapping(blocks, lut_rams, (layers - 1) * bits, enables, bits if lut_rams else 0)

    columns = granules * ceil_div(granule_bits, _LUT_RAM_BITS)
    choices = [stacked(_LUT_RAM_WORDS, lut_rams=columns * ceil_div(words, _LUT_RAM_WORDS))]
    for cell_bits, cell_words in _BLOCK_SHAPES:
        byte_bits = min(cell_bits, _BLOCK_BYTE_BITS)
        byte_columns = granules * ceil_div(granule_bits, byte_bits) * ceil_div(words, cell_words)
        choices.append(stacked(cell_words, blocks=ceil_div(byte_columns, cell_bits // byte_bits)))
    return RamMapping(*(copies * count for count in min(choices, key=_cost)))


def extra_layers(words: int) -> int:
    """Of distributed RAM. A queue costs the same at any depth that one layer holds."""
    return int(ceil_div(words, _LUT_RAM_WORDS)) - 1


def _cost(mapping: RamMapping) -> float:
    cells = _BLOCK_COST * mapping.blocks + _LUT_RAM_COST * mapping.lut_rams
    return cells + _MULTIPLEXER_COST * (mapping.multiplexer_bits + mapping.enables)
