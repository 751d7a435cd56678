"""docs/reports.md shows real output. With TILEWRIGHT_UPDATE_DOCS=1, these tests rewrite it."""

import os
import re
import shlex

import pytest

import tilewright as tw
from support.browser import opened
from support.shared import ROOT

UPDATING = bool(os.environ.get("TILEWRIGHT_UPDATE_DOCS"))
EXAMPLE = re.compile(r"(```console\n\$ tilewright ((?:.*\\\n)*.*)\n)(?s:.*?)```")


def test_the_manual_shows_what_its_commands_print(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def with_output(example):
        status, out, _ = cli(*shlex.split(example[2].replace("\\\n", "")))
        assert status == 0
        return f"{example[1]}{out}```"

    path = ROOT / "docs/reports.md"
    current, examples = EXAMPLE.subn(with_output, path.read_text(encoding="utf-8"))
    if UPDATING:
        path.write_text(current, encoding="utf-8")
    assert examples == 3
    assert re.search(
        r"B takes \S+ less time .* fewer cycles .* moves from DRAM bandwidth",
        " ".join(current.split()),
    )
    assert path.read_text(encoding="utf-8") == current, "run with TILEWRIGHT_UPDATE_DOCS=1"


@pytest.mark.full
def test_the_screenshot_has_the_summary_and_the_charts(tmp_path):
    path = tmp_path / "page.html"
    path.write_text(tw.compile("resnet18", "large").report().to_html(), encoding="utf-8")
    with opened(path) as page:
        box = page.locator("#timeline").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1240, "height": box["y"] + box["height"] + 10}
        assert page.locator("#roofline").bounding_box()["y"] < box["y"]
        if UPDATING:
            page.screenshot(path=ROOT / "docs/images/report.png", full_page=True, clip=clip)
