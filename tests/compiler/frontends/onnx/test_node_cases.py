"""The onnx package's own backend node tests, for every operator that is claimed."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.onnx_models import host_runner, saved
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import SUPPORTED_OPERATORS, import_onnx

# Each is a limit that docs/models.md states. Any other refusal fails the test.
STATED_LIMITS = {
    "types": r"the type \w+ is not supported|only tensors are supported",
    "empty tensors": r"no elements|every extent must be at least 1",
    "3-D windows": r"windows over 3 axes",
    "training": r"training_mode",
    "block quantisation": r"block_size",
    "ScatterND reductions": r"reduction=",
    "tf_crop_and_resize": r"tf_crop_and_resize",
    "MaxPool indices": r"MaxPool .* optional output",
    "Einsum diagonals": r"takes a diagonal",
    "Scan of opset 8": r"Scan .* opset 9 or newer",
    "LSTM peepholes": r"peepholes",
}


def operators(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from operators(attribute.g)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def imported(model, feeds, folder):
    """The cases feed shapes and axes as inputs; those that must be static become constants.
    So do empty ones, and the opset-1 cases of Not, which has not changed since, move to opset 7."""
    model.opset_import[0].version = max(model.opset_import[0].version, 7)

    def fix(name):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))

    for name in [name for name, a in feeds.items() if isinstance(a, np.ndarray) and not a.size]:
        fix(name)
    while True:
        shapes = {name: a.shape for name, a in feeds.items() if isinstance(a, np.ndarray)}
        try:
            return import_onnx(saved(model, folder), shapes=shapes)
        except TilewrightError as error:
            if not (found := re.search(r"'([^']*)' (must be known|depends on)", str(error))):
                raise
            fix(found[1] if found[1] in feeds else list(feeds)[-1])


def check(case, folder):
    inputs, outputs = case.data_sets[0]
    feeds = {each.name: as_array(a) for each, a in zip(case.model.graph.input, inputs, strict=True)}
    graph = imported(case.model, feeds, folder)
    actual = host_runner(graph)(*(feeds[port.name] for port in graph.inputs))
    if graph.outputs[-1].length_of:
        actual = [rows[: actual[-1].item()] for rows in actual[:-1]]
    for got, wanted in zip(actual, map(np.asarray, map(as_array, outputs)), strict=True):
        is_half = wanted.dtype.name in ("float16", "bfloat16")
        assert (got.shape, got.dtype) == (wanted.shape, np.float32 if is_half else wanted.dtype)
        # The package's own runner gives bfloat16 this tolerance.
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        got, wanted = got.astype(wanted.dtype).astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=case.atol)


@pytest.mark.full
def test_every_node_case_passes_or_meets_a_stated_limit(tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    outcomes, failures, proven = Counter(), [], set()
    for case in cases:
        used = set(operators(case.model.graph))
        if "_expanded" in case.name or not used <= set(SUPPORTED_OPERATORS):
            continue
        try:
            with np.errstate(all="ignore"):
                check(case, tmp_path)
            outcomes["passed"] += 1
            proven |= used
        except (TilewrightError, AssertionError) as error:
            limits = [name for name, text in STATED_LIMITS.items() if re.search(text, str(error))]
            outcomes.update(limits[:1])
            failures += [] if limits else [f"{case.name}: {error}"]
    print(f"onnx {onnx.__version__}: {dict(outcomes)}")
    assert not failures, "\n".join(failures)
    assert {name for name in SUPPORTED_OPERATORS if "." not in name} <= proven
