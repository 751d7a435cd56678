"""The pages on the compiler do what they say."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.eda import require_compiler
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


def follow_the_instruction_page(folder):
    """Edit a copy of the package as the page says. Returns the files that it names."""
    package, skipped = folder / "tilewright", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "tilewright", package, ignore=skipped)
    for inner in ("accel", "compiler", "tensorize_intrins", "sim", "hw_rtl"):
        shutil.copytree(ROOT / inner, package / inner, ignore=skipped)
    edited = set()
    for language, code in snippets("extending.md"):
        if language == 'python title="check.py"':
            (folder / "check.py").write_text(code, encoding="utf-8")
        elif language == "diff":
            header, *lines = code.splitlines(keepends=True)
            path = package / header.removeprefix("--- ").strip()
            old, new = ("".join(s[1:] for s in lines if s[0] != sign) for sign in "+-")
            text = path.read_text(encoding="utf-8")
            assert not old or text.count(old) == 1, f"{path.name} no longer has: {old}"
            path.write_text(text.replace(old, new) if old else f"{text}\n\n{new}", encoding="utf-8")
            edited.add(path)
    return edited


@pytest.mark.parametrize("device", ["sim", pytest.param("rtl", marks=pytest.mark.full)])
def test_a_new_instruction_takes_five_files(device, tmp_path):
    if device == "rtl":
        require_compiler()
    assert len(follow_the_instruction_page(tmp_path)) == 5
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "check.py", device]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("vector_absolute"), done.stderr
