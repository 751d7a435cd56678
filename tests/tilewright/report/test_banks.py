"""What a report says of a banked DRAM."""

import json

import pytest

import tilewright as tw
from support.reports import report_of, with_host_layers

STREAM = "matmul:1x256x256"
SDR = {"dram.standard": "sdr-100"}


def one_line(report):
    return " ".join(str(report).split())


def test_every_view_has_the_counts_of_all_the_launches(tmp_path):
    module = with_host_layers(SDR)
    report, counts = module.report(), [trace.banks for trace in module.traces]
    hits, lost = sum(c.hits for c in counts), sum(c.refresh_cycles for c in counts)
    rate = hits / sum(c.hits + c.misses + c.conflicts for c in counts)
    saved = json.loads(report.to_json())["dram_banks"]
    assert (saved["row_hit_rate"], saved["refresh_cycles"]) == (rate, lost)
    assert f"{rate:.0%} row hit rate" in one_line(report)
    assert f"{lost:,} to refresh" in one_line(report)
    assert f'<td>refresh</td><td class="number">{lost:,}</td>' in report.to_html()
    (tmp_path / "saved.json").write_text(report.to_json())
    assert str(tw.Report.load(tmp_path / "saved.json")) == str(report)


def test_a_fixed_latency_has_no_banks_to_report():
    report = report_of(STREAM)
    assert report.dram_banks is None
    assert "row hit rate" not in str(report)


def test_pins_that_are_slower_than_the_bus_are_the_roof_and_the_cause():
    report = report_of(STREAM, SDR)
    (layer,) = report.layers
    assert report.bottleneck == "bandwidth"
    assert 0.9 * layer.cycles < layer.roofline_cycles <= layer.cycles
    assert "raise dram.data_bits" in one_line(report)
    assert "dram.bytes_per_cycle" not in str(report)


@pytest.mark.parametrize(
    "keys", [SDR, {"dram.standard": "ddr3-800", "clock_mhz": 200}, {"dram.standard": "lpddr4-3200"}]
)
def test_twice_the_bandwidth_halves_a_stream_whichever_side_limits_it(keys):
    best = tw.compile(STREAM, tw.Config().override(keys)).what_if()[0]
    assert best.description == "twice the bandwidth"
    assert best.cycle_ratio == pytest.approx(0.5, abs=0.05)


def test_more_outstanding_bursts_are_tried_where_latency_is_the_loss():
    trials = tw.compile(STREAM, tw.Config().override({"dram.latency": 900})).what_if()
    (trial,) = (x for x in trials if x.changes == {"dram.outstanding_bursts": 16})
    assert trial.cycle_ratio < 0.6


def test_too_few_bursts_and_shallow_queues_are_named_with_a_fixed_latency_too():
    keys = {"dram.latency": 900, "queues.fetch": 1, "queues.load": 64}
    module = tw.compile("matmul:16x16x16", tw.Config().override(keys))
    assert "raise dram.outstanding_bursts, or lower" in one_line(module.report())
    (trial,) = (x for x in module.what_if() if x.description == "twice the queues")
    assert (trial.changes["queues.fetch"], trial.changes.get("queues.load")) == (2, None)
    assert trial.cycle_ratio < 0.8


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ({"dram.t_rp": 9}, "no effect: dram.t_rp"),
        (SDR | {"dram.latency": 9}, "dram.latency has no"),
    ],
)
def test_a_key_that_the_standard_does_not_use_gets_a_note(keys, note):
    assert note in one_line(report_of("matmul:4x4x4", keys))
