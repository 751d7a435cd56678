import re
import runpy
import sys

from support.manual import code_of
from support.shared import ROOT


def test_the_python_on_the_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code_of("tuning.md", "python"), {})
    assert capsys.readouterr().out.startswith("accelerator ")
    assert (tmp_path / "tuning" / "tuning.db").exists()


def test_the_example_checks_and_times_three_schedules(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tune_matmul.py", "--size", "24", "--trials", "8"])
    runpy.run_path(str(ROOT / "examples" / "tune_matmul.py"), run_name="__main__")
    timed = re.findall(r"^(.*): [\d.]+ ms$", capsys.readouterr().out, re.MULTILINE)
    assert timed == ["naive", "our space", "generic space"]
