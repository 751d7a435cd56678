"""Making PyTorch modules and .pt2 files. A test file that imports this skips without PyTorch."""

import json
import warnings
import zipfile

import pytest

from support.graphs import evaluate_graph
from support.onnx_models import assert_close

torch = pytest.importorskip("torch", reason="needs the torch extra")
nn = torch.nn


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, x):
        return self.function(x, **self.parts)


def exported(module, x, folder, decomposed=False, **options):
    """`x` is the example input, or a tuple of them."""
    program = torch.export.export(module, x if isinstance(x, tuple) else (x,), **options)
    if decomposed:
        with warnings.catch_warnings(action="ignore"):
            program = program.run_decompositions()
    torch.export.save(program, folder / "model.pt2")
    return folder / "model.pt2"


def assert_matches(graph, module, *inputs):
    graph.verify()
    with torch.no_grad():
        expected = module(*(x.clone() for x in inputs))
    results = expected if isinstance(expected, tuple) else [expected]
    actual = evaluate_graph(graph, *(x.numpy() for x in inputs))
    assert_close(actual, [result.numpy() for result in results])
    assert [p.value.dtype for p in graph.outputs] == [r.numpy().dtype.name for r in results]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def written(members, folder):
    with zipfile.ZipFile(folder / "changed.pt2", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return folder / "changed.pt2"


def edited(path, change, member="models/model.json"):
    """A copy of the file, after `change` has been given the JSON of one member."""
    members = members_of(path)
    description = json.loads(members[f"model/{member}"])
    change(description)
    return written(members | {f"model/{member}": json.dumps(description)}, path.parent)
