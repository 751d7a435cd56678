import re
from collections import Counter

from tilewright import Config
from tilewright.hw_rtl.netlist import rtlil_file
from tilewright.hw_rtl.synthesis.units import UNIT_TOP, UNITS, modules, unit_heads, unit_rtlil


def bodies(config):
    return modules(rtlil_file(config).read_text(encoding="utf-8"))


def test_every_module_is_counted_in_exactly_one_unit():
    design, counted = bodies(Config.load("tiny")), Counter()
    for unit in UNITS:
        text = unit_rtlil(design, unit, unit_heads(Config.load("tiny")))
        black_boxes = re.findall(r"blackbox 1\nmodule \\(\S+)", text)
        built = modules(text).keys() - {UNIT_TOP, *black_boxes}
        instances = Counter(re.findall(r"^  cell \\(\S+)", text, re.M))
        assert instances == Counter([*built, *black_boxes])
        counted.update(built)
    assert counted == Counter(design.keys())


def test_a_key_leaves_the_netlists_of_unrelated_units_alone():
    tiny = Config.load("tiny")
    before, after = bodies(tiny), bodies(tiny.override({"dram.bytes_per_cycle": 8}))
    heads = unit_heads(tiny)
    changed = {u for u in UNITS if unit_rtlil(before, u, heads) != unit_rtlil(after, u, heads)}
    assert "dma" in changed
    assert not changed & {"array", "vector", "requantizer", "accumulators"}
