"""Registering a unit, and checking its parts against each other."""

import pickle
import runpy

import numpy as np
import pytest
from amaranth import Module

import tilewright as tw
from support.units import EXAMPLE, load_example, row_unit, squares
from tilewright import hw
from tilewright.accel import isa
from tilewright.accel.codec import bit_fields, word_count
from tilewright.accel.machine import BUILT_IN_UNITS, MAX_ENGINES, machine_of
from tilewright.accel.presets import PRESETS
from tilewright.hardware.verification import verify
from tilewright.hw_rtl.netlist import design_key

FULL = pytest.mark.full


def check(unit, **options):
    return hw.check_unit(hw.register_unit(unit), config="tiny", count=20, **options)


@pytest.mark.parametrize("name", ["array", "pool", "elementwise", "lookup", "move", "alu"])
def test_the_built_in_units_pass_the_check_that_users_get(name):
    (unit,) = (unit for unit in BUILT_IN_UNITS if unit.name == name)
    assert set(map(type, hw.check_unit(name, config="tiny"))) == set(unit.instructions)


def test_a_built_in_instruction_names_the_engine_of_its_unit():
    engines = {cls: unit.engine for unit in BUILT_IN_UNITS for cls in unit.instructions}
    assert engines == {cls: cls.engine.name.lower() for cls in isa.INSTRUCTIONS.values()}


@pytest.mark.full
def test_wrong_timing_is_named_by_the_check_and_by_verify():
    message = r"timing of the unit 'late' .* gives (\d+) and the RTL takes (\d+), in: late_"
    with pytest.raises(tw.TilewrightError, match=message) as raised:
        check(row_unit("late", 130, error=1))
    stated, taken = (
        int(word.strip(",")) for word in str(raised.value).split() if word[0].isdigit()
    )
    assert stated == taken + 1
    (problem,) = verify(tw.compile(squares(), "tiny")).problems
    assert "timing of the unit 'late'" in problem and "in: late_square" in problem


def test_wrong_bits_are_traced_to_the_first_instruction_that_has_them():
    message = r"'bad' differs from its `execute`.* on the RTL and should be 0x..: bad_square "
    with pytest.raises(tw.TilewrightError, match=message):
        check(row_unit("bad", 130, flaw=4))


@pytest.mark.full
def test_a_unit_that_hangs_is_named_in_one_line():
    message = r"^the RTL of the unit 'stuck' hung: .*`retire` was still low .*in: stuck_.*\Z"
    with pytest.raises(tw.TilewrightError, match=message):
        check(row_unit("stuck", 130, retires=False))
    with pytest.raises(tw.TilewrightError, match=message):
        verify(tw.compile(squares(), "tiny"))


@pytest.mark.parametrize(("listed", "fault"), [(0, "writes activation byte"), (1, "reads bytes")])
def test_an_operand_that_accesses_leaves_out_is_found(listed, fault):
    unit, honest = row_unit("sly", 130), row_unit("sly", 130)
    unit.accesses = lambda op, config: [honest.accesses(op, config)[listed]]
    unit.execute = honest.execute
    with pytest.raises(tw.TilewrightError, match=f"`execute` of the unit 'sly' {fault}"):
        check(unit)


def test_an_operand_that_no_port_reaches_is_refused():
    with pytest.raises(tw.TilewrightError, match="reads the memory 'activation', and none of its"):
        check(changed(row_unit("blind", 130), ports=["results"]))


@FULL
def test_a_unit_with_a_table_and_an_engine_passes_without_verilator(monkeypatch):
    monkeypatch.setattr("tilewright.hw_rtl.bench.runner.choose_engine", lambda _: "cxxrtl")
    assert len(check(row_unit("a_row", 130, on="side"))) == 20


@FULL
def test_a_unit_can_read_the_weight_scratchpad():
    @isa.instruction("copy_weights", 140)
    class CopyWeights(isa.Instruction):
        tile: int = isa.operand(isa.TILE, "the tile", default=0)
        target: int = isa.operand(isa.ACTIVATION, "where its first bytes go", default=0)

    class Rtl(hw.UnitComponent):
        def elaborate(self, platform):
            m = Module()
            op, writes = self.hold(m, CopyWeights), hw.delayed(m, self.start, 2)
            m.d.comb += [self.weights.enable.eq(1), self.weights.row.eq(op.tile)]
            m.d.comb += [self.results.address.eq(op.target), self.results.mask.eq(writes * 15)]
            m.d.comb += [self.results.data.eq(self.weights.data), self.retire.eq(writes)]
            return m

    class Copier(hw.Unit):
        name, instructions, component = "copier", (CopyWeights,), Rtl
        ports = ("weights", "results")

        def accesses(self, op, config):
            first = op.tile * config.gemm.block_in * config.gemm.block_out
            return [hw.reads(first, 4, memory="weight"), hw.writes(op.target, 4)]

        def execute(self, op, state):
            source, target = map(state.array, self.accesses(op, state.config))
            target[...] = source

        def cycles(self, op, config):
            return 3

    assert len(check(Copier())) == 20


def changed(unit, **attributes):
    vars(unit).update(attributes)
    return unit


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        (row_unit("new", 6), "opcode 6 is taken by the instruction 'gemm' .* free one is 128"),
        (row_unit("new", 129), "opcode 130 is taken by .*'first_square' of the unit 'first'"),
        (row_unit("new", 40), "opcode 40. Choose one from 128 to 255"),
        (row_unit("new", 255), "opcode 256. Choose one from 128 to 255"),
        (row_unit("pool", 140), "'pool': a built-in unit has that name"),
        (changed(row_unit("first", 140), name="new"), "mnemonic is taken by .*'first_square'"),
        (row_unit("<b>", 140), "is '<b>'; it should be a lower-case letter"),
        (row_unit("new", 140, on="load"), "'load' is taken by an engine that only moves data"),
        (changed(row_unit("new", 140, on="own"), ports=["weights"]), "has no port 'weights'"),
        (changed(row_unit("new", 140), instructions=[isa.Compute]), "classes that have @instr"),
        (changed(hw.Unit(), name="new"), "it needs a method called accesses"),
        (changed(hw.Unit(), name="first"), "the name is taken by the class RowUnit"),
        (hw.Unit, r"takes an instance of a Unit, such as Unit\(\)"),
    ],
)
def test_a_unit_that_cannot_be_added_is_refused_with_the_cause(unit, message):
    first = hw.register_unit(row_unit("first", 130))
    with pytest.raises(tw.TilewrightError, match=message):
        hw.register_unit(unit)
    assert machine_of(tw.Config()).plug_ins == (first,)


def test_another_file_cannot_take_a_name_until_it_is_freed(tmp_path):
    load_example()
    (tmp_path / "copy.py").write_text(EXAMPLE.read_text())
    with pytest.raises(tw.TilewrightError, match=r"taken by the class Divider of .*custom_unit.py"):
        runpy.run_path(str(tmp_path / "copy.py"))
    hw.unregister_unit("divider")
    assert runpy.run_path(str(tmp_path / "copy.py"))["Divide"] in machine_of(tw.Config()).unit_of


def test_an_intrinsic_cannot_take_the_name_of_another():
    hw.register_unit(row_unit("gemm", 130))
    with pytest.raises(tw.TilewrightError, match=r"called 'gemm', .* taken by the unit 'array'"):
        tw.compile(squares())


def test_the_most_engines_leave_nearly_all_instructions_one_word_long():
    for index in range(MAX_ENGINES - len(isa.Engine)):
        hw.register_unit(row_unit(f"unit{index}", 130 + 2 * index, on=f"engine{index}"))
    for config in map(tw.Config.load, PRESETS):
        for cls in isa.INSTRUCTIONS.values():
            fields = (f for f in bit_fields(cls, config) if f.name not in vars(isa.Epilogue()))
            longest = cls(**{field.name: field.high for field in fields})
            is_too_long = cls is isa.Scan and config == tw.Config.load("large")
            assert word_count(longest, config) == 1 + is_too_long
    with pytest.raises(tw.TilewrightError, match=f"at most {MAX_ENGINES} engines"):
        hw.register_unit(row_unit("more", 200, on="more"))


def test_the_rtl_is_cached_by_what_it_is_and_not_by_when_it_was_registered():
    def key(**options):
        hw.register_unit(row_unit("row", 130, **options))
        return design_key(tw.Config())

    without = design_key(tw.Config())
    keys = [key(), key(flaw=1), key(depth=1), key(on="own"), without]
    assert len(set(keys)) == len(keys)
    assert key() == key(error=1) == keys[0]
    assert design_key(tw.Config().override({"units.row": False})) == without


def test_a_unit_that_is_registered_again_reaches_later_compilations_only():
    config, x = tw.Config.load("tiny"), np.arange(3000).astype("int8").reshape(1, 6, 500)
    hw.register_unit(row_unit("row", 130))
    first = tw.compile(squares(), config)
    hw.register_unit(row_unit("row", 130, depth=50))
    second = tw.compile(squares(), first.config)
    assert second.report().total_cycles > first.report().total_cycles > 0
    np.testing.assert_equal(first.run(x).outputs, second.run(x).outputs)
    assert pickle.loads(pickle.dumps(first)).report() == second.report()


@pytest.mark.full
@pytest.mark.parametrize("keys", [{"gemm.dataflow": "systolic"}, {"gemm.sparsity": "2:4"}])
def test_the_other_arrays_pass_the_check(keys):
    config = tw.Config.load("tiny").override(keys | {"gemm.block_in": 4, "vector.lanes": 4})
    checked = hw.check_unit("array", config=config)
    assert set(map(type, checked)) == set(machine_of(config).unit_of[isa.Gemm].instructions)
