import json

import pytest

import tilewright as tw
from tilewright.report.report import Report


@pytest.fixture(scope="module")
def report():
    return tw.compile("matmul:24x40x56").report()


def test_tops_per_watt_is_the_operations_over_the_energy_and_the_leakage(report):
    chip, operations = report.silicon_estimate, 2 * 24 * 40 * 56
    joules = report.energy_joules_estimate + chip.leakage_watts * report.seconds
    assert chip.tops_per_watt == pytest.approx(operations / joules / 1e12)
    on_chip = joules - report.energy.dram
    assert chip.on_chip_tops_per_watt == pytest.approx(operations / on_chip / 1e12)
    assert chip.area_mm2 == pytest.approx(chip.logic_nand2 * 0.798e-6 + chip.sram_mm2)


def test_a_slower_clock_leaks_for_longer(report):
    slow = tw.compile("matmul:24x40x56", tw.Config().override({"clock_mhz": 1})).report()
    assert slow.silicon_estimate.tops_per_watt < report.silicon_estimate.tops_per_watt / 2


def test_each_view_says_that_it_is_an_estimate_and_from_what(report):
    (line,) = (line for line in str(report).splitlines() if line.startswith("Silicon"))
    assert f"{report.silicon_estimate.area_mm2:.3g} mm2" in line
    assert "(45 nm estimate: Yosys, CACTI)" in line
    for text in (report.to_html(), report.to_json()):
        assert "Silicon is an estimate at 45 nm" in text and "CACTI 7" in text


def test_an_earlier_report_opens_and_compares_without_it(report, tmp_path):
    data = json.loads(report.to_json())
    del data["silicon_estimate"]
    (tmp_path / "old.json").write_text(json.dumps(data))
    old = Report.load(tmp_path / "old.json")
    assert "TOPS/W" not in str(old) + str(tw.Comparison(old, report))
    assert "TOPS/W" in str(tw.Comparison(report, report))
