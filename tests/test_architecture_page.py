"""docs/architecture.md shows real IR. With TILEWRIGHT_UPDATE_DOCS=1, this test rewrites it."""

import os
import re
import textwrap

import tilewright as tw
from support.shared import ROOT
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.ops.shapes import Window

PAGE = ROOT / "docs/architecture.md"
EXAMPLE = re.compile(r'(```text title="(\w+)"\n)(?s:.*?)```')
COLUMNS = 100


def wrapped(line):
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.fill(line, COLUMNS, subsequent_indent=indent, break_on_hyphens=False)


def test_the_page_shows_one_convolution_after_each_stage(tmp_path):
    network = SeededNetwork("example")
    image = network.input("image", (1, 8, 8, 16))
    window = Window(padding=(1, 1, 1, 1))
    network.output("y", network.conv("conv", image, 16, (3, 3), window))
    tw.compile(network.build(), dump=tmp_path)
    stages = []

    def with_dump(example):
        stages.append(example[2])
        (path,) = tmp_path.glob(f"*-{example[2]}.txt")
        lines = path.read_text(encoding="utf-8").splitlines()
        text = "".join(f"{wrapped(line)}\n" for line in lines if not line.startswith("#"))
        return f"{example[1]}{text}```"

    current = EXAMPLE.sub(with_dump, PAGE.read_text(encoding="utf-8"))
    if os.environ.get("TILEWRIGHT_UPDATE_DOCS"):
        PAGE.write_text(current, encoding="utf-8")
    assert stages == ["import", "loops", "regions", "plan", "scheduled", "assembly"]
    assert PAGE.read_text(encoding="utf-8") == current, "run with TILEWRIGHT_UPDATE_DOCS=1"
