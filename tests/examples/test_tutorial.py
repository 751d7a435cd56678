"""The notebook runs in a Jupyter kernel. Its cells check their own results against NumPy."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from support.eda import require_compiler
from support.manual import leads_somewhere
from support.shared import ROOT

PATH = ROOT / "examples" / "tutorial.ipynb"


@pytest.fixture
def notebook():
    return nbformat.read(PATH, as_version=4)


def outputs_of(notebook, folder):
    NotebookClient(notebook, timeout=None, startup_timeout=600).execute(cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    return outputs


def printed(outputs):
    return "".join(output.get("text", "") for output in outputs)


def test_it_goes_from_loops_to_a_unit_on_the_simulator(notebook, tmp_path):
    notebook.cells = [c for c in notebook.cells if "rtl" not in c.metadata.get("tags", ())]
    outputs = outputs_of(notebook, tmp_path)
    for sign in ("cannot tensorize", "tensorize gemm_int32:", "wait=load:1", "by squared_relu"):
        assert sign in printed(outputs)
    assert any("text/html" in output.get("data", ()) for output in outputs)


@pytest.mark.full
def test_its_unit_agrees_with_the_rtl(notebook, tmp_path):
    require_compiler()
    text = printed(outputs_of(notebook, tmp_path))
    assert re.search(r"instructions agree\n([\d,]+) cycles on the RTL, \1 on the simulator", text)


def test_it_stores_no_outputs_to_go_stale_and_its_links_lead_somewhere(notebook):
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(\.\./([^)]*)\)", prose)
    assert links and [link for link in links if not leads_somewhere(ROOT / link)] == []
