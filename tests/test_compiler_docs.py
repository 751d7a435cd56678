"""The pages on the compiler do what they say."""

import re

import pytest

from support.registries import scratch_registries
from support.shared import ROOT
from tilewright import graph, te
from tilewright.compiler.schedule.schedule import PRIMITIVES


def snippets(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"^```([^\n]+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["compiler.md", "extending.md"])
def test_the_python_runs_and_prints_the_text_that_follows_it(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    with scratch_registries():
        for language, code in snippets(page):
            if language == "python":
                exec(compile(code, page, "exec"), names)
            elif language == "text":
                assert code in capsys.readouterr().out


def test_the_page_lists_every_public_name_and_every_step():
    text = (ROOT / "docs" / "compiler.md").read_text(encoding="utf-8")
    for module in (te, graph):
        (row,) = re.findall(rf"^\| `{module.__name__}` \|(.*)", text, re.MULTILINE)
        assert sorted(re.findall(r"`(\w+)`", row)) == sorted(module.__all__)
    assert [step for step in PRIMITIVES if f"`{step}(" not in text] == []


def test_the_page_on_units_quotes_the_example_as_it_is():
    example = (ROOT / "examples" / "custom_unit.py").read_text(encoding="utf-8")
    quoted = [code for title, code in snippets("extending.md") if "custom_unit.py" in title]
    assert quoted and [code for code in quoted if code not in example] == []
