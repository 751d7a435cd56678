import csv
import io
import json
import re
from itertools import pairwise

import pytest
from rich.cells import cell_len

import tilewright as tw
from support.reports import awkward_report, convolutions, report_of
from tilewright.report.views.names import short_names
from tilewright.report.views.terminal import report_text


def long_names(count):
    return [f"StatefulPartitionedCall/net/block_{n}/expand/FusedBatchNormV3/Relu6" for n in count]


@pytest.mark.parametrize("width", [60, 80, 120])
def test_150_long_names_stay_apart_within_the_width(width):
    report = awkward_report()
    layers = [report.layers[0].model_copy(update={"name": n}) for n in long_names(range(150))]
    lines = report_text(report.model_copy(update={"layers": layers}), width).plain.splitlines()
    assert max(map(cell_len, lines)) <= width
    assert len({*re.findall(r"block_\d+", "\n".join(lines))}) == 150


def test_wide_letters_and_fused_names_fit_their_column():
    names = short_names(["卷" * 40, " + ".join(long_names([1, 2, 3])), "short"], 20)
    assert max(map(cell_len, names)) <= 20
    assert names[1].endswith(" +2")
    assert names[2] == "short"


@pytest.mark.parametrize("separator", [".", "/"])
def test_a_path_loses_its_common_words_and_keeps_its_numbers(separator):
    names = [
        separator.join(["net", "encoder", f"stages.{s}", f"layers.{n}", role, "convolution"])
        for s in range(3)
        for n in range(12)
        for role in ("expand", "project", "shortcut")
    ]
    for width, last in (
        (28, ["stages.2", "layers.11", "shortcut"]),
        (15, ["s2", "l11", "shortcut"]),
    ):
        short = short_names(names, width)
        assert short[-1] == separator.join(last) and len(set(short)) == len(names)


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
    assert spans[-1][1] == round(report.seconds * 1e9)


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
