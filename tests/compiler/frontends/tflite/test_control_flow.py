"""Loops and branches whose conditions are known at compile time, and those that are refused."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support.graphs import evaluate_graph, labels
from support.tflite_models import Model, assert_agrees, run_litert
from support.tflite_recurrent import (
    assign,
    branch,
    counter_op,
    handle,
    initialise,
    keras_rnn,
    loop,
    read,
    repeat,
)
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.frontends.tflite.converters import control_flow


def squashed(model, x):
    return model.op("TANH", [layers.dense(model, x, x.shape[1])], model.like(x, x.shape))


def repeated(model, count, x):
    return repeat(model, count, [x], lambda _, x: [squashed(model, x)])[0]


def agrees(model, outputs):
    data = model.to_bytes(outputs)
    graph = import_tflite(data, "model")
    assert_agrees(evaluate_graph(graph, *model.samples), data, model.samples)
    return graph


@pytest.mark.parametrize("count", [0, 1, 3])
def test_loops_nest(count):
    model = Model(dtype="float32")
    y = repeat(model, count, [model.input((2, 4))], lambda i, x: [repeated(model, i, x)])
    assert labels(agrees(model, y)).count("matmul") == sum(range(count))


@pytest.mark.parametrize("spelling", [{}, {"by_update": True}, {"as_floats": True}])
def test_a_list_is_joined_once_and_the_steps_share_their_constants(spelling):
    def constants(graph):
        return {value for node in graph.nodes for value in node.inputs if value.data is not None}

    models = Model(), Model()
    short, long = (
        agrees(model, keras_rnn(model, steps, **spelling))
        for model, steps in zip(models, (2, 9), strict=True)
    )
    assert labels(long).count("concatenate") == 1
    assert len(constants(long)) == len(constants(short))


@pytest.mark.parametrize("as_floats", [False, True])
def test_an_int8_loop_runs_in_one_launch(as_floats):
    model = Model()
    data = model.to_bytes(keras_rnn(model, 5, units=16, as_floats=as_floats))
    result = tw.compile(import_tflite(data, "model")).run(model.samples[0])
    assert_agrees(result.outputs.values(), data, model.samples)
    assert result.report.launches == 1
    assert {layer.device for layer in result.report.layers} == {"accel"}


def test_a_condition_may_have_two_counters():
    def goes_on(up, down, _):
        sides = [counter_op(model, "LESS", up, 9), counter_op(model, "GREATER", down, up)]
        return model.op("LOGICAL_AND", sides, model.result("bool"))

    def step(up, down, x):
        counters = counter_op(model, "ADD", up, 1), counter_op(model, "SUB", down, 2)
        return [*counters, squashed(model, x)]

    model = Model(dtype="float32")
    values = [model.constant(0), model.constant(8), model.input((1, 4))]
    assert labels(agrees(model, loop(model, values, goes_on, step)[2])).count("tanh") == 3


def test_a_loop_takes_a_batch():
    model = Model(dtype="float32")
    data, samples = model.to_bytes(repeated(model, 3, model.input((1, 4)))), model.values((3, 4))
    (result,) = evaluate_graph(import_tflite(data, "model", batch=3), samples)
    expected = [run_litert(data, [sample[None]])[0][0] for sample in samples]
    np.testing.assert_allclose(result, expected, atol=1e-5)


def bounded_by_input(model, x):
    return repeated(model, model.input(np.array(2, np.int32)), x)


def chosen_by_input(model, x):
    flag = model.input(np.array([False]))
    return branch(model, flag, x, lambda x: x, lambda x: squashed(model, x))


@pytest.mark.parametrize("build", [bounded_by_input, chosen_by_input])
def test_a_condition_on_a_small_input_is_settled_by_fixing_it(build):
    model = Model(dtype="float32")
    data, (x, setting) = model.to_bytes(build(model, model.input((1, 4)))), model.samples
    with pytest.raises(tw.TilewrightError, match=r"depends on the input 't1'; .* --fix t1=VALUE$"):
        import_tflite(data, "model")
    graph = import_tflite(data, "model", fixed={"t1": setting.item()})
    assert_agrees(evaluate_graph(graph, x), data, model.samples)


def until_small(model, x):
    def goes_on(x):
        peak = model.op("REDUCE_MAX", [x, [0, 1]], None, "Reducer")
        return counter_op(model, "GREATER", peak, np.float32(0.1))

    return loop(model, [x], goes_on, lambda x: [squashed(model, x)])


def bounded_by_state(model, x):
    like = model.constant(0)
    initialise(model, like, runs=np.int32(0))
    runs = counter_op(model, "ADD", read(model, handle(model, "runs"), like), 1)
    assign(model, handle(model, "runs"), runs)
    return repeated(model, runs, x)


def counting_by(increment):
    def build(model, x):
        def step(i, x):
            return [counter_op(model, "ADD", i, increment) if increment else i, squashed(model, x)]

        values = [model.constant(0), x]
        return loop(model, values, lambda i, _: counter_op(model, "LESS", i, 5), step)[1]

    return build


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (until_small, "depends on the input 't0'; export it with a fixed number of steps"),
        (bounded_by_state, "depends on the state 'runs'; export it with a fixed number of steps"),
        (counting_by(0), "it never ends"),
        (counting_by(-1), "it has not ended after 50 steps"),
    ],
)
def test_a_loop_with_no_known_end_is_refused_with_its_cause(build, message, monkeypatch):
    monkeypatch.setattr(control_flow, "_MOST_STEPS", 50)
    model = Model(dtype="float32")
    with pytest.raises(tw.TilewrightError, match=rf"\(WHILE\): .*{message}"):
        import_tflite(model.to_bytes(build(model, model.input((1, 4)))), "model")


def test_a_subgraph_that_calls_itself_is_refused():
    model = Model(dtype="float32")
    y = model.op("WHILE", [model.input((4,))], None, "While")
    with pytest.raises(tw.TilewrightError, match="its subgraphs call themselves"):
        import_tflite(model.to_bytes(y), "model")


def test_what_a_body_lacks_is_listed_with_the_rest():
    model = Model(dtype="float32")
    y = repeat(model, 2, [model.input((4,))], lambda _, x: [model.op("Mine", [x])])
    with pytest.raises(tw.TilewrightError, match=r"the operator Mine \(custom\)"):
        import_tflite(model.to_bytes(y), "model")
