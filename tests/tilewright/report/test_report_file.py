import contextlib
import json

import pytest

import tilewright as tw
from support.damage import altered, damaged
from support.reports import awkward_report
from tilewright.report.views import page, roofline


def test_a_saved_report_gives_the_same_output_again(tmp_path, cli):
    def outputs(run):
        return [
            x for kind in ("html", "csv", "trace") for x in (f"--{kind}", tmp_path / run / kind)
        ]

    for run in "ab":
        (tmp_path / run).mkdir()
    saved = tmp_path / "saved.json"
    status, first, _ = cli("run", "matmul:8x16x16", "--what-if", "--json", saved, *outputs("a"))
    assert status == 0
    assert cli("report", saved, *outputs("b"))[:2] == (0, first)
    assert "twice the bandwidth" in first
    assert "\x1b" not in first
    for path in (tmp_path / "a").iterdir():
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
    assert cli("report", saved, "--html", saved)[0] == 2
    assert tw.Report.load(saved).model == "matmul:8x16x16"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read"),
        (b"", "is not a report: it is empty"),
        (b"\x89PNG\xff", "is not a report: it is not JSON"),
        (b"[" * 100_000, "is not a report: it is not JSON"),
        (b"[1]", "it has no format_version"),
        (b'{"format_version": 1, "points": []}', "it has no layers"),
        (b'{"format_version": 3}', "format_version 3 and this release reads up to 2. Upgrade"),
        (b'{"format_version": 1, "layers": []}', "is a damaged report: model: field required"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_report_gets_one_message(tmp_path, cli, contents, message):
    path = tmp_path / "given.json"
    if contents is not None:
        path.write_bytes(contents)
    status, _, error = cli("report", path)
    assert status == 2
    assert message in error
    assert str(path) in error


@pytest.mark.parametrize("count", [120, pytest.param(2000, marks=pytest.mark.full)])
def test_a_damaged_report_is_refused_or_shown_in_every_view(tmp_path, monkeypatch, count):
    monkeypatch.setattr(page, "get_plotlyjs", str)
    good, path, shown = awkward_report(), tmp_path / "damaged.json", 0
    data = json.loads(good.to_json())
    for pad in data["details"]["occupancy"].values():
        del pad["live_bytes"][4:]
    for contents in (*altered(data, count), *damaged(json.dumps(data).encode(), count // 4)):
        path.write_bytes(contents)
        with contextlib.suppress(tw.TilewrightError):
            report = tw.Report.load(path)
            for view in (report, tw.Comparison(good, report), tw.Comparison(report, good)):
                assert all((str(view), view.to_html(), view.to_csv()))
            json.dumps(roofline.roofline(report), allow_nan=False)
            assert report.to_trace()
            shown += 1
    assert 0 < shown < count
