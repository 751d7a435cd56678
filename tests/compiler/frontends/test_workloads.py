import numpy as np
import pytest

from support.graphs import evaluate_values
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.serialize import graph_to_bytes

MACS = {
    "resnet8": 12_501_632,
    "resnet18": 1_814_073_344,
    "mobilenet_v2": 300_775_552,
    "matmul:30x20x10": 6000,
}


@pytest.mark.parametrize("name", MACS)
@pytest.mark.parametrize("batch", [1, 3])
def test_a_workload_has_the_real_networks_macs(name, batch):
    graph = load_graph(name, batch=batch)
    assert sum(node.macs for node in graph.nodes) == MACS[name] * batch
    assert {port.value.dtype for port in graph.inputs + graph.outputs} == {"int8"}
    assert "seeded" in graph.notes[0]


@pytest.mark.parametrize("name", MACS)
def test_every_layers_output_is_varied_and_follows_the_input(name):
    smaller = {"resnet18": (1, 32, 32, 3), "mobilenet_v2": (1, 64, 64, 3)}
    graph = load_graph(name, shapes={"input": smaller[name]} if name in smaller else None)
    random, shape = np.random.default_rng(0), graph.inputs[0].value.shape
    first, second = (
        evaluate_values(graph, random.integers(-128, 128, shape, np.int8)) for _ in "ab"
    )
    for node in graph.nodes:
        assert first[node.output].std() > 2, node.name
        assert np.mean(first[node.output] == 127) < 0.02, node.name
        assert np.mean(first[node.output] != second[node.output]) > 0.25, node.name


def test_a_workload_is_the_same_every_time():
    assert graph_to_bytes(load_graph("resnet8")) == graph_to_bytes(load_graph("resnet8"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("matmul", "give the sizes as matmul:MxNxK"),
        ("matmul:4x4", "give the sizes as matmul:MxNxK"),
        ("matmul:4x0x4", "each at least 1"),
        ("matmul:1x999999x999999", "above the limit"),
        ("matmul:1x99999999x1", "limits of 1,048,576 channels"),
        ("resnet81", "Did you mean 'resnet8'"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(TilewrightError, match=message):
        load_graph(name)
