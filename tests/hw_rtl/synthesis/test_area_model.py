import itertools

import pytest

from tilewright import Config
from tilewright.accel.memories import SCRATCHPADS, capacity_bytes
from tilewright.hw_rtl.synthesis.area_model import estimate, lut_equivalents
from tilewright.hw_rtl.synthesis.parts import PARTS, Resources, total
from tilewright.hw_rtl.synthesis.units import UNITS

SIDES = [4, 8, 16, 32, 64]
KIB = [16 << n for n in range(9)]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        *((key, SIDES) for key in ("gemm.block_in", "gemm.block_out")),
        ("vector.lanes", [4, 8, 16]),
        ("sram.activation_kib", KIB[4:]),
        ("sram.weight_kib", KIB[3:]),
    ],
)
def test_more_hardware_takes_more_area(key, values):
    areas = [lut_equivalents(total(estimate(Config().override({key: v})).values())) for v in values]
    assert all(smaller < larger for smaller, larger in itertools.pairwise(areas))


@pytest.mark.parametrize("unit", ["dma", "activation_memory"])
def test_a_wider_bus_takes_more_luts_where_it_passes(unit):
    """The whole design may shrink, since a weight tile is then written in fewer pieces."""
    configs = [Config().override({"dram.bytes_per_cycle": width}) for width in SIDES]
    luts = [estimate(config)[unit].luts for config in configs]
    assert all(smaller < larger for smaller, larger in itertools.pairwise(luts))


@pytest.mark.parametrize("preset", ["tiny", "default", "large"])
def test_the_estimate_has_room_for_every_multiplier_and_byte(preset):
    config = Config.load(preset)
    units = estimate(config)
    assert units.keys() == UNITS.keys()
    assert units["array"].dsps == config.multipliers
    bits = 8 * sum(capacity_bytes(memory, config) for memory in SCRATCHPADS)
    assert total(units.values()).brams * 18 * 1024 >= bits


@pytest.mark.parametrize("unit", ["pool", "elementwise", "lookup", "move", "alu"])
def test_leaving_a_unit_out_saves_area(unit):
    whole, without = (Config().override({f"units.{unit}": built}) for built in (True, False))
    areas = [lut_equivalents(total(estimate(config).values())) for config in (without, whole)]
    assert areas[0] < areas[1]


@pytest.mark.parametrize("dataflow", ["broadcast", "systolic"])
def test_multipliers_without_a_dsp_take_luts_instead(dataflow):
    config = Config().override({"gemm.dataflow": dataflow})
    usual, limited = (
        estimate(c)["array"] for c in (config, config.override({"fpga.array_dsps": 6}))
    )
    assert limited.dsps == 6
    assert limited.luts - usual.luts > 250 * 9 * 9, "at least a LUT for each pair of operand bits"


def test_a_systolic_array_has_a_dsp_for_each_cell_and_more_registers():
    sides = {"gemm.block_in": 12, "gemm.block_out": 20}
    broadcast, systolic = (
        estimate(Config().override(sides | {"gemm.dataflow": name}))
        for name in ("broadcast", "systolic")
    )
    assert broadcast["array"].dsps == systolic["array"].dsps == 240
    assert all(systolic[unit].ffs > broadcast[unit].ffs for unit in ("array", "sequencer"))
    assert systolic["line_buffers"] == Resources()


@pytest.mark.parametrize(
    ("key", "value", "unit", "resource"),
    [
        ("gemm.sparsity", "2:4", "array", "luts"),
        ("gemm.sparsity", "2:4", "activation_memory", "luts"),
        ("gemm.sparsity", "2:4", "weight_memory", "brams"),
        ("sram.activation_kib", 192, "activation_memory", "luts"),
        ("queues.compute", 32, "frontend", "luts"),
        ("dram.outstanding_bursts", 32, "dma", "luts"),
    ],
)
def test_a_key_costs_something_in_the_unit_that_it_changes(key, value, unit, resource):
    usual, changed = (estimate(Config().override(keys))[unit] for keys in ({}, {key: value}))
    assert getattr(changed, resource) > getattr(usual, resource)


def test_a_part_names_each_resource_that_it_lacks():
    part = PARTS["ecp5-85f"]
    assert part.shortfalls(part.capacity) == []
    assert part.shortfalls(Resources(90_000, 1, 157, 1)) == [
        "90,000 LUTs of 83,640",
        "157 DSPs of 156",
    ]
