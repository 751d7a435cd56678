"""Variables and recurrent layers against LiteRT, over several runs."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support import tflite_recurrent as recurrent
from support.graphs import evaluate_graph, evaluate_operator
from support.networks import cramped_config
from support.tflite_models import RELU, VALID, Model, invoke, litert, unpacked
from support.tflite_recurrent import assign, handle, initialise, read, with_history
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.ops.recurrent import LstmActivation

RUNS = 3


def built(build, dtype="int8", seed=0):
    """The file, and an input for each run."""
    model = Model(seed, dtype)
    data = model.to_bytes(build(model))
    return data, [model.values(model.samples[0].shape, dtype) for _ in range(RUNS)]


def by_litert(data, steps):
    interpreter = litert(data)
    return [invoke(interpreter, [x]) for x in steps]


def by_numpy(graph, steps):
    state, count, results = [found.initial for found, _ in graph.state], len(graph.results), []
    for x in steps:
        outputs = evaluate_graph(graph, x, *state)
        results.append(outputs[:count])
        state = outputs[count:]
    return results


def assert_same(results, expected):
    for run, expected_run in zip(results, expected, strict=True):
        for array, wanted in zip(run, expected_run, strict=True):
            bound = 2e-5 * np.abs(wanted).max() if wanted.dtype == np.float32 else 0
            np.testing.assert_allclose(array, wanted, 0, bound, strict=True)


def agrees(build, dtype="int8", seed=0):
    data, steps = built(build, dtype, seed)
    graph = import_tflite(data, "model")
    assert_same(by_numpy(graph, steps), by_litert(data, steps))
    return graph


def compiled(build, config="default", dtype="int8", seed=0):
    data, steps = built(build, dtype, seed)
    module = tw.compile(import_tflite(data, "model"), config)
    assert_same([module.run(x).outputs.values() for x in steps], by_litert(data, steps))
    return module.report()


def host_work(report):
    return [op for layer in report.layers if layer.device == "host" for op in layer.ops]


# Variables


def streaming(model):
    x = with_history(model, model.input((1, 2, 1, 8)), "first", 3)
    x = layers.conv(model, x, 16, (5, 1), padding=VALID, activation=RELU)
    window = with_history(model, x, "second", 2)
    return [layers.conv(model, window, 16, (3, 1), padding=VALID, depthwise=True), window]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64", "float32", "bool"])
def test_a_variable_of_any_type_lasts_between_runs(dtype):
    def build(model):
        x = model.input((1, 4))
        initialise(model, x, last=model.values((1, 4)))
        old = read(model, handle(model, "last"), x)
        assign(model, handle(model, "last"), x)
        return old

    assert [found.name for found, _ in agrees(build, dtype).state] == ["last"]


def test_each_read_sees_the_latest_write():
    def build(model):
        x, seen = model.input((2, 3)), []
        initialise(model, x, total=model.values((2, 3)))
        variable = handle(model, "total")
        for _ in range(3):
            seen.append(read(model, variable, x))
            assign(model, variable, model.op("ADD", [seen[-1], x], model.like(x, x.shape)))
        return seen

    agrees(build, "float32")


def test_a_variable_that_is_only_read_is_a_constant():
    def build(model):
        x = model.input((2, 3))
        initialise(model, x, offset=model.values((2, 3)))
        return model.op("ADD", [x, read(model, handle(model, "offset"), x)])

    assert not agrees(build, "float32").state


def test_a_variable_with_no_first_value_starts_at_its_zero_point():
    model = Model()
    x, variable = model.input((1, 4), zero=7), handle(model, "last")
    old = read(model, variable, x)
    assign(model, variable, x)
    graph = import_tflite(model.to_bytes(old), "model")
    np.testing.assert_equal(by_numpy(graph, model.samples * 2), [[[[7] * 4]], model.samples])
    assert "'last' has no first value" in graph.notes[0]


@pytest.mark.parametrize("passes_handle", [False, True])
def test_a_loop_may_update_a_variable(passes_handle):
    def build(model):
        def step(_, x, *given):
            variable = given[0] if given else handle(model, "total")
            total = model.op("ADD", [read(model, variable, x), x], model.like(x, x.shape))
            assign(model, variable, total)
            return [x, *given]

        x = model.input((1, 3))
        initialise(model, x, total=model.values((1, 3)))
        recurrent.repeat(model, 3, [x, *[handle(model, "total")] * passes_handle], step)
        return read(model, handle(model, "total"), x)

    agrees(build, "float32")


def test_a_variable_that_changes_its_shape_is_named():
    model = Model()
    x = model.input((1, 3))
    initialise(model, x, past=model.values((1, 3)))
    longer = recurrent.joined(model, [read(model, handle(model, "past"), x), x], 1)
    assign(model, handle(model, "past"), longer)
    with pytest.raises(tw.TilewrightError, match=r"'past' is int8\[1, 3\], and cannot become"):
        import_tflite(model.to_bytes(longer), "model")


def test_a_streaming_model_keeps_its_state_on_the_accelerator():
    report = compiled(streaming)
    assert (report.launches, host_work(report)) == (1, [])


def test_state_beside_the_hosts_work_is_still_updated_on_the_accelerator():
    def build(model):
        x = model.op("QUANTIZE", [model.input((1, 1, 1, 8))], model.result("int8", (1, 1, 1, 8)))
        model.dtype = "int8"
        return layers.conv(model, with_history(model, x, "past", 4), 8, (5, 1), padding=VALID)

    report = compiled(build, dtype="float32")
    assert (report.launches, host_work(report)) == (1, ["quantize"])


# Recurrent layers


def lstm(parts="", shape=(2, 3, 7), units=9, **fields):
    return lambda model: recurrent.lstm(model, model.input(shape), units, parts, **fields)


def rnn(**fields):
    return lambda model: recurrent.rnn(model, model.input((2, 3, 7)), 9, **fields)


def svdf(**fields):
    return lambda model: recurrent.svdf(model, model.input((2, 7)), 6, **fields)


LSTMS = {
    "plain": lstm(),
    "time-major": lstm(timeMajor=True),
    "clipped": lstm(cellClip=0.3),
    "coupled": lstm("coupled"),
    "peepholes": lstm("peepholes"),
    "projection": lstm("projection", projClip=0.2),
    "norms": lstm("norms"),
    "everything": lstm("coupled peepholes projection norms", cellClip=0.8),
    "one step": lstm("peepholes", (2, 7)),
}
HYBRID = {"weights": "int8"}
BOTH_WAYS = "BIDIRECTIONAL_SEQUENCE_"
OTHERS = {
    "diagonal": lstm("diagonal", diagonalRecurrentTensors=True),
    "relu": lstm(fusedActivationFunction=RELU),
    "both ways": lstm("peepholes projection", kind=BOTH_WAYS + "LSTM"),
    "both ways, merged": lstm(kind=BOTH_WAYS + "LSTM", mergeOutputs=True, timeMajor=True),
    "hybrid": lstm(**HYBRID),
    "hybrid, marked uint8": lstm(weights="uint8"),
    "hybrid, asymmetric": lstm("peepholes projection", **HYBRID, asymmetricQuantizeInputs=True),
    "rnn": rnn(timeMajor=True),
    "rnn, hybrid": rnn(**HYBRID, asymmetricQuantizeInputs=True),
    "rnn, both ways": rnn(kind=BOTH_WAYS + "RNN", mergeOutputs=True),
    "svdf": svdf(),
    "svdf, hybrid": svdf(**HYBRID),
}


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("name", LSTMS)
def test_an_lstm_agrees_with_litert(name, dtype):
    agrees(LSTMS[name], dtype)


@pytest.mark.parametrize("name", OTHERS)
def test_another_float_layer_agrees_with_litert(name):
    agrees(OTHERS[name], "float32")


@pytest.mark.parametrize("parts", ["", "norms peepholes"])
@pytest.mark.parametrize("exponent", range(-15, -8))
def test_the_int16_cell_has_the_bits_of_litert_at_every_scale(exponent, parts):
    """The int8 output would hide an error of a step or two in the gates."""
    data, steps = built(lstm(parts, (64, 2, 4), 64, cell_exponent=exponent), seed=-exponent)
    graph = import_tflite(data, "model")
    state = [found.initial for found, _ in graph.state]
    interpreter, cell = litert(data), unpacked(data).subgraphs[0].operators[0].inputs[19]
    for x in steps:
        result, *state = evaluate_graph(graph, x, *state)
        np.testing.assert_array_equal(result, *invoke(interpreter, [x]))
        np.testing.assert_array_equal(state[1], interpreter.get_tensor(cell))


def test_the_activations_are_near_their_curves_for_every_int16():
    x = np.arange(-32768, 32768, dtype=np.int16)[:, None].repeat(2, axis=1)
    real = x[:, 0] / 4096
    expected = np.stack([np.tanh(real), 1 / (1 + np.exp(-real))], axis=1)
    np.testing.assert_allclose(evaluate_operator(LstmActivation(1), x) / 32768, expected, 0, 5e-4)


@pytest.mark.parametrize(
    "build", [lstm(shape=(1, 3, 20), units=24), lstm("coupled peepholes projection"), svdf()]
)
def test_an_integer_cell_runs_on_the_accelerator_gates_included(build):
    report = compiled(build)
    assert (report.launches, host_work(report)) == (1, [])


def test_a_hybrid_lstm_multiplies_on_the_accelerator():
    report = compiled(lstm(shape=(1, 2, 32), units=32, **HYBRID), dtype="float32")
    assert report.macs == 2 * 4 * 32 * (32 + 32)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", LSTMS)
def test_an_integer_lstm_has_the_same_bits_on_any_design(name, seed):
    config = ["tiny", "default", "large", cramped_config(np.random.default_rng(seed))][seed]
    compiled(LSTMS[name], config, seed=seed)


@pytest.mark.parametrize(
    ("build", "dtype", "message"),
    [
        (lstm(cell_exponent=-16), "int8", r"only for the powers of two from 2\*\*-15"),
        (lstm("peepholes projection", timeMajor=True), "int8", "misplaces the peepholes"),
        (lstm(fusedActivationFunction=0), "float32", "no fused activation"),
        (lstm(shape=(2, 7), kernelType=1), "float32", "kernel_type is not FULL"),
        (lstm(cellClip=-1.0), "float32", "clips at -1.0"),
    ],
)
def test_an_lstm_that_litert_gets_wrong_or_rejects_is_refused(build, dtype, message):
    with pytest.raises(tw.TilewrightError, match=message):
        import_tflite(built(build, dtype)[0], "model")


# Batches


def reset_after_use(model):
    x = model.input((1, 3))
    initialise(model, x, first=model.values((1, 3)))
    old = read(model, handle(model, "first"), x)
    assign(
        model,
        handle(model, "first"),
        model.constant(model.values((1, 3)), scale=x.scale, zero=x.zero),
    )
    return recurrent.joined(model, [old, x], 1)


@pytest.mark.parametrize("build", [streaming, reset_after_use, lstm(), lstm("", (1, 7)), svdf()])
def test_each_stream_of_a_batch_gets_what_a_run_of_its_own_would(build):
    data, steps = built(build)
    streams = steps, steps[::-1]
    results = by_numpy(
        import_tflite(data, "model", batch=2), map(np.concatenate, zip(*streams, strict=True))
    )
    runs = zip(*(by_litert(data, stream) for stream in streams), strict=True)
    assert_same(results, [map(np.concatenate, zip(*run, strict=True)) for run in runs])


@pytest.mark.parametrize(
    ("build", "state"),
    [
        (lambda m: with_history(m, m.input((1, 4)), "frames", 3, axis=0), "'frames'"),
        (lstm(timeMajor=True), r"'t\d+', 't\d+'"),
    ],
)
def test_state_that_cannot_be_batched_is_named(build, state):
    with pytest.raises(tw.TilewrightError, match=f"the state {state} .* Leave --batch at 1"):
        import_tflite(built(build)[0], "model", batch=2)
