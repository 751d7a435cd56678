import re

import pytest

import tilewright as tw
from support.browser import collisions, hover, opened, point_at, written
from support.reports import awkward_report, convolutions, report_of, with_host_layers
from tilewright.accel.isa import Engine


def cycles_shown(page):
    cells = page.locator("#layers .opens td:nth-child(4)").all_inner_texts()
    return [int(cell.replace(",", "")) for cell in cells]


def test_the_page_draws_sorts_zooms_and_opens_a_layer_offline(tmp_path):
    report = awkward_report()
    cycles = [layer.cycles for layer in report.layers]
    with opened(written(report, tmp_path)) as page:
        assert page.locator("#layer-cycles .bars .point").count() >= len(cycles)
        assert page.locator("#roofline .scatterlayer .point").count() == len(cycles)
        assert page.locator("#timeline .js-line").count() > len(cycles)

        assert cycles_shown(page) == cycles != sorted(cycles, reverse=True)
        page.click("#layers th >> text=Cycles")
        assert cycles_shown(page) == sorted(cycles, reverse=True)

        assert not page.is_visible("#layer-0 .assembly")
        page.click("#layer-0 .name button")
        assert page.is_visible("#layer-0 .assembly")
        assert "gemm height=" in page.inner_text("#layer-0 .assembly")
        assert "tensorize" in page.inner_text("#layer-0 .loop-nest")

        page.locator("#timeline").scroll_into_view_if_needed()
        box = page.locator("#timeline").bounding_box()
        page.mouse.move(box["x"] + 300, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 500, box["y"] + 100, steps=2)
        page.mouse.up()
        page.wait_for_function(
            "() => document.getElementById('timeline').layout.xaxis.range[0] > 0"
        )

        assert "<img src=x" in page.inner_text("#layer-0 .name")
        assert page.locator("main img, main a[href=x]").count() == 0
        assert page.evaluate("window.ran") is None


def test_the_comparison_page_has_the_keys_that_differ_and_the_change_in_cycles(tmp_path):
    a, b = report_of("resnet8"), report_of("resnet8", {"dram.latency": 500})
    with opened(written(tw.Comparison(a, b), tmp_path), width=600) as page:
        assert page.locator("#compared-layers .bars .point").count() >= len(a.layers)
        assert page.locator("#changed-keys td").all_inner_texts() == ["dram.latency", "32", "500"]
        change = f"{b.layers[0].cycles - a.layers[0].cycles:+,}"
        assert page.inner_text("#layer-0 td:nth-child(5)") == change
        assert f"change: {change} cycles" in hover(page, "compared-layers", 0.2, 10)
        assert f"{b.total_cycles - a.total_cycles:,} more cycles" in page.inner_text(".lead")
        assert collisions(page) == []


HOST_LANE, LAYER_LANE, COMPUTE_LANE = 0, 1, 4


@pytest.fixture(scope="module")
def mixed():
    """A slow host and slow launches, so that each is wide enough to point at."""
    config = {"host.clock_mhz": 200, "dram.bytes_per_cycle": 4}
    module = with_host_layers(config)
    report, spans, time = module.report(), [], 0
    for layer in report.layers:
        start = time + layer.launch_seconds_estimate * 100e6
        time = start + layer.cycles + layer.host_seconds_estimate * 100e6
        spans.append((start, time))
    return module, report, spans


def test_hovering_on_the_timeline_names_the_layer_or_the_stall(tmp_path, mixed):
    module, report, spans = mixed
    pixel = spans[-1][1] / 1000
    with opened(written(report, tmp_path), width=1366) as page:
        for number, (layer, (start, stop)) in enumerate(zip(report.layers, spans, strict=True)):
            lane = HOST_LANE if layer.device == "host" else LAYER_LANE
            for time in (start + 2 * pixel, (start + stop) / 2, stop - 2 * pixel):
                assert hover(page, "timeline", time, lane).startswith(f"{number} {layer.name} ")
        assert "to start the accelerator" in hover(page, "timeline", spans[0][0] / 2, HOST_LANE)
        assert "while the host runs" in hover(page, "timeline", sum(spans[2]) / 2, COMPUTE_LANE)

        (segment, *_), (trace, *_) = module.program.segments, module.traces
        first = next(n for n, op in enumerate(segment.instructions) if op.mnemonic == "gemm")
        gap = hover(page, "timeline", spans[0][0] + trace.start[first] / 2, COMPUTE_LANE)
        assert f"{trace.stalls[first, Engine.LOAD]:,} cycles waiting for activations" in gap
        bar = hover(page, "timeline", spans[0][0] + trace.retire[first] - 3 * pixel, COMPUTE_LANE)
        assert f"gemm: {trace.retire[first] - trace.start[first] + 1:,} cycles" in bar


def test_the_timeline_and_the_table_link_to_each_other(tmp_path, mixed):
    _, report, spans = mixed

    def labels():
        return page.locator("#timeline .textpoint").all_text_contents()

    with opened(written(report, tmp_path)) as page:
        name = f"4: {report.layers[4].name}"
        assert name not in labels()
        page.mouse.click(*point_at(page, "timeline", sum(spans[4]) / 2, LAYER_LANE))
        page.click("#layer-4 >> text=Show on the timeline")
        page.wait_for_selector(f"#timeline .textpoint >> text={name}")
        start, stop = page.evaluate("document.getElementById('timeline').layout.xaxis.range")
        assert spans[3][0] < start < spans[4][0] < spans[4][1] < stop < spans[6][0]
        # The layer is several instructions, whose bars have room for its name only closer in.
        closer = {"xaxis.range": [spans[4][0] - 30, sum(spans[4]) / 2]}
        page.evaluate("view => { Plotly.relayout('timeline', view) }", closer)
        page.wait_for_selector(f"#timeline .textpoint >> text=lookup: {report.layers[4].name}")
        assert f"lookup: {report.layers[4].name}" in labels() and collisions(page) == []

        page.mouse.dblclick(*point_at(page, "timeline", spans[4][0] - 9, LAYER_LANE), delay=30)
        page.wait_for_function("document.getElementById('timeline').layout.xaxis.range[0] === 0")
        page.wait_for_timeout(500)
        assert not page.is_visible("#layer-3 .detail")


def test_the_roofline_marks_its_sides_and_accounts_for_every_layer(tmp_path, mixed):
    _, report, _ = mixed
    twin = report.layers[1].model_copy(update={"dram_read_bytes": 106_000, "dram_write_bytes": 0})
    twins = [twin.model_copy(update={"name": f"twin{n}", "macs": 11_236}) for n in range(12)]
    report = report.model_copy(update={"layers": [*report.layers, *twins]})
    with opened(written(report.with_details_from(None), tmp_path), width=600) as page:
        marks = " ".join(page.locator("#roofline .annotation").all_text_contents())
        assert "memory-bound" in marks and "knee: 64 MACs per byte" in marks
        shared = hover(page, "roofline", 0.106, twin.utilization * 256)
        assert "0.106 MACs per byte" in shared
        assert re.findall(r"twin\d+", shared) == [layer.name for layer in twins]
        page.click("#left-out summary")
        left_out = " ".join(page.inner_text("#left-out").split())
        assert "on the host: 2 turn, 5 join." in left_out and "with no MACs: 4 lookup." in left_out
        assert collisions(page) == []


@pytest.mark.parametrize("width", [600, 1366])
def test_a_long_table_keeps_its_header_and_nothing_collides(tmp_path, width):
    names = [f"network/{'a_long_scope_' * 9}/block_{n}/convolution" for n in range(40)]
    report = report_of(convolutions([16] * 41, side=4, names=names))
    with opened(written(report, tmp_path), width) as page:
        assert collisions(page) == []
        assert names[39] in hover(page, "layer-cycles", 39, report.layers[39].cycles / 3)
        page.evaluate("document.getElementById('layer-12').scrollIntoView()")
        assert page.locator("#layers th").first.bounding_box()["y"] == pytest.approx(0, abs=1)


def test_a_page_is_titled_with_the_models_folder(tmp_path):
    (tmp_path / "kws").mkdir()
    (tmp_path / "kws/model.csv").write_text("M,N,K\n4,8,8\n")
    page = tw.compile(tmp_path / "kws/model.csv").report().to_html()
    assert "<title>kws/model.csv · " in page and "<h1>kws/model.csv</h1>" in page


@pytest.mark.full
@pytest.mark.parametrize("preset", ["default", "tiny"])
def test_the_resnet18_page_stays_small_and_light(tmp_path, preset):
    path = written(tw.compile("resnet18", preset).report(), tmp_path)
    assert path.stat().st_size < 10e6
    with opened(path) as page:
        assert page.locator("*").count() < 30_000
        page.click("#layers th >> text=Cycles")
        assert cycles_shown(page) == sorted(cycles_shown(page), reverse=True)


def test_a_long_name_wraps_between_its_parts():
    report = awkward_report()
    renamed = report.layers[0].model_copy(update={"name": "model.<b>/conv"})
    report = report.model_copy(update={"layers": [renamed, *report.layers[1:]]})
    for page in (report.to_html(), tw.Comparison(report, report).to_html()):
        assert "model.<wbr>&lt;b&gt;/<wbr>conv" in page
