"""Every TFLite operator against LiteRT's reference kernels."""

import pytest

import tilewright as tw
from support.damage import damaged
from support.tflite_cases import CASES
from support.tflite_models import Model, assert_agrees, first_run
from tilewright.compiler.frontends.tflite import SUPPORTED_OPERATORS, import_tflite
from tilewright.compiler.frontends.tflite.model_file import read_model
from tilewright.compiler.serialize import graph_from_bytes, graph_to_bytes


@pytest.mark.parametrize(("build", "dtype", "seeds", "steps"), CASES)
def test_an_operator_agrees_with_litert(build, dtype, seeds, steps):
    for seed in range(seeds):
        model = Model(seed, dtype)
        data = model.to_bytes(build(model))
        graph = import_tflite(data, "model")
        if seed == 0:  # which shows that every operator can be stored
            graph = graph_from_bytes(graph_to_bytes(graph))
        assert_agrees(first_run(graph, *model.samples), data, model.samples, steps)


@pytest.mark.full
@pytest.mark.parametrize(("build", "dtype", "seeds", "steps"), CASES)
def test_a_compiled_operator_agrees_with_litert(build, dtype, seeds, steps):
    model = Model(seeds, dtype)
    data = model.to_bytes(build(model))
    graph = import_tflite(data, "model")
    inputs = {port.name: x for port, x in zip(graph.arguments, model.samples, strict=True)}
    assert_agrees(tw.compile(graph).run(inputs).outputs.values(), data, model.samples, steps)


@pytest.mark.parametrize("count", [1, pytest.param(40, marks=pytest.mark.full)])
def test_a_damaged_operator_gives_a_valid_graph_or_one_error(count):
    refused = 0
    for seed, (build, dtype, *_) in enumerate(parameters.values for parameters in CASES):
        model = Model(0, dtype)
        for data in damaged(model.to_bytes(build(model)), count, seed=seed):
            try:
                graph = import_tflite(data, "model")
            except tw.TilewrightError:
                refused += 1
            else:
                graph.verify()
    assert refused


def test_every_supported_operator_has_a_case():
    tested = set()
    for build, dtype, *_ in (parameters.values for parameters in CASES):
        model = Model(0, dtype)
        tested |= {operator.kind for operator in read_model(model.to_bytes(build(model))).operators}
    assert tested == set(SUPPORTED_OPERATORS)
