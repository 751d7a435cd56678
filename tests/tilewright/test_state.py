"""Tensors that last between runs, in graphs that are built by hand."""

import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright import graph as g
from tilewright.hardware.verification import verify

WIDTH = 40
STEPS = np.random.default_rng(0).integers(-20, 20, (6, WIDTH)).astype(np.int8)
FIRST = np.arange(WIDTH, dtype=np.int8)[None]


def built(body, count):
    """`body` takes the builder, the input and the state, and gives the output and the new state."""
    builder = g.GraphBuilder("stateful")
    x = builder.input("x", (1, WIDTH), "int8")
    state = [builder.state(f"s{n}", FIRST + n) for n in range(count)]
    result, *updates = body(lambda f, a, b: builder.apply(g.op(f), a, b), x, *state)
    builder.output("y", result)
    for old, new in zip(state, updates, strict=True):
        builder.update(old, builder.constant(new) if isinstance(new, np.ndarray) else new)
    return builder.build()


def by_numpy(body, count, steps=STEPS):
    state, results = [FIRST + n for n in range(count)], []
    for x in steps:
        result, *state = body(lambda f, a, b: getattr(np, f)(a, b), x[None], *state)
        results.append(result)
    return np.concatenate(results)


def running_sum(f, x, s):
    total = f("add", x, s)
    return total, total


def late_reader(f, x, s):
    new = f("maximum", x, x)
    return f("subtract", new, s), new


def shared_update(f, x, a, b):
    new = f("subtract", f("add", a, b), x)
    return f("maximum", new, x), new, new


BODIES = {
    "the output is the new state": (running_sum, 1),
    "the old state is read after the new one is made": (late_reader, 1),
    "the new state is made after the last read": (
        lambda f, x, s: (y := f("add", x, s), f("minimum", y, x)),
        1,
    ),
    "the output is the old state, and the input the new": (lambda f, x, s: (s, x), 1),
    "a delay line": (lambda f, x, a, b, c: (f("add", x, c), x, a, b), 3),
    "two swap": (lambda f, x, a, b: (f("subtract", a, x), b, a), 2),
    "two get one value": (shared_update, 2),
    "it never changes": (lambda f, x, s: (f("add", x, s), s), 1),
    "it becomes a constant": (lambda f, x, s: (f("add", x, s), -FIRST), 1),
}


@pytest.mark.parametrize("device", ["sim", "host"])
@pytest.mark.parametrize("case", BODIES)
def test_samples_are_consecutive_steps(case, device):
    module = tw.compile(built(*BODIES[case]), "tiny", device=device)
    result = module.run(STEPS)
    assert list(result.outputs) == ["y"]
    np.testing.assert_array_equal(result.outputs["y"], by_numpy(*BODIES[case]))
    assert result.report.launches <= 1


def test_calls_carry_on_until_a_reset():
    module, expected = tw.compile(built(running_sum, 1)), by_numpy(running_sum, 1)
    module.reset()
    for _ in range(2):
        halves = [module.run(half).outputs["y"] for half in np.split(STEPS, 2)]
        np.testing.assert_array_equal(np.concatenate(halves), expected)
        module.reset()
    assert "40 bytes of state; the figures are for one step" in " ".join(module.report().notes)


def test_a_saved_module_starts_from_the_initial_state(tmp_path):
    module = tw.compile(built(late_reader, 1))
    module.run(STEPS)
    module.save(tmp_path / "m.twm")
    for copy in (tw.load(tmp_path / "m.twm"), pickle.loads(pickle.dumps(module))):
        np.testing.assert_array_equal(copy.run(STEPS).outputs["y"], by_numpy(late_reader, 1))


def test_state_is_copied_only_if_its_old_value_is_still_needed():
    def copies(case):
        layers = tw.compile(built(*BODIES[case]), device="host", pipeline=g.Pipeline()).report()
        return [layer.name for layer in layers.layers if layer.ops == ["copy"]]

    assert copies("the new state is made after the last read") == []
    assert copies("the old state is read after the new one is made") == ["s0 (update)"]


def test_state_that_no_result_depends_on_is_dropped():
    graph = built(lambda f, x, a, b: (f("add", x, a), x, f("add", b, x)), 2)
    assert [found.name for found, _ in graph.state] == ["s0"]
    assert len(graph.nodes) == 1


def test_state_keeps_its_type():
    builder = g.GraphBuilder("m")
    x, state = builder.input("x", (2,), "int8"), builder.state("s", np.zeros(3, np.int8))
    with pytest.raises(tw.TilewrightError, match=r"'s' is int8\[3\], and cannot become int8\[2\]"):
        builder.update(state, x)
    with pytest.raises(tw.TilewrightError, match="update takes a value that `state` gave"):
        builder.update(x, x)


def test_the_rtl_carries_on_from_the_simulator_and_verifying_changes_no_state():
    case = BODIES["a delay line"]
    module = tw.compile(built(*case), "tiny")
    first = module.run(STEPS[:2]).outputs["y"]
    assert verify(module, STEPS).problems == []
    rest = module.run(STEPS[2:], device="rtl").outputs["y"]
    np.testing.assert_array_equal(np.concatenate([first, rest]), by_numpy(*case))
