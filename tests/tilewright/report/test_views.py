import csv
import io
import json
import re
from itertools import pairwise

import pytest
from rich.cells import cell_len

import tilewright as tw
from support.networks import Network
from support.reports import awkward_report, convolutions, report_of
from tilewright.compiler.ops.shapes import Window
from tilewright.report.units import number_text
from tilewright.report.views.names import short_names
from tilewright.report.views.terminal import report_text


def long_names(count):
    return [f"StatefulPartitionedCall/net/block_{n}/expand/FusedBatchNormV3/Relu6" for n in count]


@pytest.mark.parametrize("width", [60, 80, 120])
def test_150_long_names_stay_apart_within_the_width(width):
    report = awkward_report()
    layers = [report.layers[0].model_copy(update={"name": n}) for n in long_names(range(150))]
    long = report.model_copy(update={"layers": layers})
    lines = report_text(long, width, most_lines=999).plain.splitlines()
    assert max(map(cell_len, lines)) <= width
    assert len({*re.findall(r"block_\d+", "\n".join(lines))}) == 150


def test_wide_letters_and_fused_names_fit_their_column():
    names = short_names(["卷" * 40, " + ".join(long_names([1, 2, 3])), "short"], 20)
    assert max(map(cell_len, names)) <= 20
    assert names[1].endswith(" +2")
    assert names[2] == "short"


@pytest.mark.parametrize("separator", [".", "/"])
def test_a_path_keeps_the_whole_words_that_tell_it_apart(separator):
    names = [
        separator.join(["net", "encoder", f"stages.{s}", f"layers.{n}", role, "convolution"])
        for s in range(3)
        for n in range(12)
        for role in ("expand", "project", "shortcut")
    ]
    short = short_names(names, 28)
    assert short[-1] == separator.join(["stages.2", "layers.11", "shortcut"])
    assert len(set(short)) == len(names)
    for width in range(9, 45):
        for name, cut in zip(names, short_names(names, width), strict=True):
            steps = set(re.split(r"/|\.(?!\d)", name))
            assert len(cut) <= width and set(re.split(r"/|\.\.|\.(?!\d)", cut)) <= steps


def test_a_long_word_gives_way_to_the_number_that_tells_names_apart():
    heads = "BoxEncodingPredictor", "ClassPredictor", *(f"Depthwise{n}" for n in "abcde")
    names = [f"BoxPredictor_{n}/{head}/BiasAdd" for n in range(3) for head in heads]
    short = short_names(names, 28)
    assert short[0] == "BoxPredictor_0/BoxEncoding.." and len(set(short)) == len(names)


def test_steps_that_lie_apart_are_joined_by_a_mark():
    names = [f"/model/layers.{n}/self_attn/rotary/Slice_{k}" for n in range(3) for k in range(19)]
    assert short_names(names, 20)[18] == "layers.0..Slice_18"


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_long_model_gets_about_60_lines_with_its_costliest_layers(
    cli, monkeypatch, tmp_path, width
):
    monkeypatch.setenv("COLUMNS", str(width))
    rows = "".join(f"product_{n},{500 if n in (7, 93) else 4},16,16\n" for n in range(100))
    (tmp_path / "net.csv").write_text(f"Layer,M,N,K\n{rows}")
    for name, latency in (("a", 32), ("b", 99)):
        saving = "--set", f"dram.latency={latency}", "--json", tmp_path / name
        out = cli("run", tmp_path / "net.csv", *saving)[1]
    assert len(out.splitlines()) == 60
    assert set(re.findall(r"product_(\d+)", out)[:2]) == {"7", "93"} and "of 100 layers" in out
    assert len(cli("report", tmp_path / "a", tmp_path / "b")[1].splitlines()) == 60
    for reports in (["a"], ["a", "b"]):
        out = cli("report", *(tmp_path / name for name in reports), "--per-layer")[1]
        assert len(set(re.findall(r"product_\d+", out))) == 100


def test_one_thing_is_said_to_bind_a_layer():
    net = Network((1, 32, 32, 16))
    small = net.pool(net.conv(net.input, 16, (3, 3)), "max", (8, 8), Window(stride=(8, 8)))
    report = report_of(net.build(net.conv(net.conv(small, 128, (3, 3)), 16)))
    prefetched = [
        x for x in report.layers if (x.bottleneck, x.roofline_bound) == ("compute", "memory")
    ]
    assert prefetched
    text = " ".join(report_text(report, per_layer=True).plain.split())
    assert "memory-bound" not in text and text.count("overlap other work") == len(prefetched)


@pytest.mark.parametrize(
    ("number", "text"),
    [(0.106, "0.106"), (0.002, "0.002"), (10, "10"), (99.99, "100"), (1e4, "10,000")],
)
def test_a_ratio_has_no_prefix(number, text):
    assert number_text(number) == text


def test_names_reach_the_terminal_as_text():
    text = report_text(awkward_report(), per_layer=True).plain
    assert "\x1b" not in text
    assert "[red]" in text


def test_the_csv_adds_up_and_holds_no_formula():
    report = awkward_report()
    rows = list(csv.DictReader(io.StringIO(report.to_csv())))
    assert rows[0]["name"].startswith("'=1+1")
    assert sum(int(row["cycles"]) for row in rows) == report.total_cycles
    for row in rows:
        assert sum(int(row[part]) for part, _ in report.breakdown) == int(row["cycles"])


def test_the_trace_nests_each_engines_instructions_in_their_layers():
    report = awkward_report()
    events = json.loads(report.to_trace())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    count = 0
    for engine in ("load", "weights", "compute", "store"):
        own = [e for e in events if e["ph"] == "X" and tracks[e["tid"]] == f"{engine} engine"]
        spans = []
        for event in own:
            span = round(event["ts"] * 1e3), round((event["ts"] + event["dur"]) * 1e3)
            if "layer" in event["args"]:
                layer = span
            else:
                assert layer[0] <= span[0] <= span[1] <= layer[1]
                spans.append(span)
        assert all(a[1] <= b[0] for a, b in pairwise(spans))
        count += len(spans)
    assert count == sum(layer.instructions for layer in report.layers)
    assert spans[-1][1] == round(report.end_to_end_seconds * 1e9)


def test_a_comparison_adds_up_layers_that_one_side_fuses():
    a = report_of(convolutions([16] * 4, side=4))
    first, second, third = a.layers
    fused = first.model_copy(update={"name": "conv0 + conv1"})
    b = a.model_copy(update={"layers": [fused, third.model_copy(update={"name": "other"})]})
    assert [(row.name, row.a.cycles, row.b.cycles) for row in tw.Comparison(a, b).rows] == [
        ("conv0 + conv1", first.cycles + second.cycles, first.cycles),
        ("conv2", third.cycles, None),
        ("other", None, third.cycles),
    ]


def test_a_notebook_gets_the_page_in_a_frame():
    framed = awkward_report()._repr_html_()
    assert framed.startswith('<iframe srcdoc="&lt;!DOCTYPE html&gt;')
    assert framed.count("<") == 2
