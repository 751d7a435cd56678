"""A wrong argument to a public function is named, and a right one of another kind is taken."""

import numpy as np
import pytest

import tilewright as tw
from support.kernels import refused
from tilewright import graph, te
from tilewright.explore import Space

X = te.placeholder((4,), name="x")
Y = te.compute((4,), lambda i: X[i] + 1, "y")
KERNEL = te.kernel([X], Y)

MISTAKES = {
    "compile: 'model' must be a string, a path or a Graph, not None": lambda: tw.compile(None),
    "'shapes' must be a dict": lambda: tw.compile("resnet8", shapes=[1, 32, 32, 3]),
    "each item of 'shapes' must be a whole number or a string, not 1.5": lambda: tw.compile(
        "resnet8", shapes={"x": (1, 1.5)}
    ),
    "'inputs' must be a list, not a Tensor": lambda: te.kernel(X, Y),
    "load: 'path' must be a string or a path, not 3": lambda: tw.load(3),
    "save: 'path' must be a string or a path": lambda: tw.compile("matmul:1x4x4").save(None),
    "run: 'device' must be a string": lambda: tw.compile("matmul:1x4x4").run(device=1),
    "Config.load takes a preset's name or a path, not None": lambda: tw.Config.load(None),
    "override takes a dict of values by key": lambda: tw.Config.load().override("dram.latency=9"),
    "the scale of 'x' is x": lambda: graph.GraphBuilder("g").input("x", (1,), "int8", scale="x"),
    "build: 'source' must be a Schedule or a Kernel, not a Tensor": lambda: tw.build(Y),
    "'config' must be a Config, a string, a path or None, not a dict": lambda: tw.build(
        KERNEL, config={"dram.latency": 9}
    ),
    "'threads' must be a whole number, not 1.5": lambda: tw.build(KERNEL, threads=1.5),
    "threads must be a whole number of at least 1, not 0": lambda: tw.build(KERNEL, threads=0),
    "build: got an unexpected keyword argument 'thread'": lambda: tw.build(KERNEL, thread=2),
    "tune: 'db' must be a string or a path, not None": lambda: tw.tune("resnet8", db=None),
    "'batch' must be a whole number, not '2'": lambda: tw.tune("resnet8", db="t.db", batch="2"),
    "'space' must be a function or None": lambda: tw.tune_kernel(KERNEL, te.Schedule(KERNEL)),
    "Report.load: 'path' must be a string or a path, not 0": lambda: tw.Report.load(0),
    "Comparison: 'a' must be a Report, not 'a.json'": lambda: tw.Comparison("a.json", "b.json"),
    "Space.load: 'source' must be": lambda: Space.load(None),
    "each item of 'inputs' must be a Tensor, not 'x'": lambda: te.kernel(["x"], Y),
    "must return an expression or a number, not None": lambda: te.compute((4,), lambda i: None),
    "'input' has dtype 8; the dtypes are": lambda: te.placeholder((4,), 8),
    "'trace' must be a Trace, not a Schedule": lambda: te.save_trace(te.Schedule(KERNEL), "t.json"),
    "replay: 'trace' must be a Trace, not 't.json'": lambda: te.Schedule(KERNEL).replay("t.json"),
    "'implementation' must be an Implementation": lambda: te.Intrinsic("one", Y, print),
    "each item of 'inputs' must be a Pattern, not 'matmul'": lambda: graph.is_op("relu", "matmul"),
    "'pipeline' must be a Pipeline or a function": lambda: graph.register_pipeline("mine", []),
    "apply takes an operator": lambda: graph.GraphBuilder("g").apply("relu"),
    "at -1: DRAM has": lambda: tw.assemble("end").run({0: np.zeros(8)}).read(-1, 1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_argument_is_named(message):
    with refused(message):
        MISTAKES[message]()


def test_numpy_numbers_arrays_and_iterators_are_taken():
    assert te.placeholder(np.array([2, 3]), np.int8).shape == (2, 3)
    assert te.placeholder(iter([2, 3])).shape == (2, 3)
    assert te.reduce_axis(np.int64(5)).extent == 5
