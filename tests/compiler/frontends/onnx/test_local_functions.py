"""A model's own functions, against onnxruntime."""

import onnx.parser
import pytest

from support.onnx_models import assert_matches_oracle, floats, saved
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import import_onnx

X = floats(2, 3)
LEAK = "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"


def parsed(body, *functions, function_opset=17):
    header = f'<domain: "own", opset_import: ["": {function_opset}, "own": 1]>'
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17, "own": 1]>'
        f"main (float[2,3] x) => (float[2,3] y) {{ {body} }}"
        + "".join(header + function for function in functions)
    )


def either(call):
    """An If whose first branch makes the call."""
    return f"""
        yes = Constant <value = bool {{1}}> ()
        b = If (yes) <then_branch = first () => (float[2,3] t) {{ t = {call} (a) }},
                      else_branch = second () => (float[2,3] e) {{ e = Identity (a) }}>"""


def handing_on(signature):
    return f"Outer <{signature}> (a) => (b) {{ b = own.Leak <slope: float = @k> (a) }}"


CASES = {
    "a default": ("y = own.Leak (x)", LEAK),
    "a default and a value": ("t = own.Leak (x)  y = own.Leak <slope = 3.0> (t)", LEAK),
    "a nested default": ("y = own.Outer (x)", LEAK, "Outer (a) => (b) { b = own.Leak (a) }"),
    "a default handed on": ("y = own.Outer (x)", LEAK, handing_on("k: float = 0.25")),
    "a call in a subgraph": (f"a = Neg (x) {either('own.Leak')} y = Neg (b)", LEAK),
    "a default read in a subgraph": (
        "y = own.Pick (x)",
        f"Pick <k: float = 0.25> (a) => (b) {{ {either('LeakyRelu <alpha: float = @k>')} }}",
    ),
    "a call in a function's subgraph": (
        "y = own.Pick (x)",
        LEAK,
        f"Pick (a) => (b) {{ {either('own.Leak')} }}",
    ),
    "a tensor as a default": (
        "y = own.Shift (x)",
        "Shift <by: tensor = float[3] {1, 2, 3}> (a) => (b) "
        "{ c = Constant <value: tensor = @by> ()  b = Add (a, c) }",
    ),
    "an input left out": (
        "top = Constant <value_float = 0.1> ()  y = own.Cap (x, , top)",
        "Cap (a, low, high) => (b) { b = Clip (a, low, high) }",
    ),
    "a standard name in another domain": ("y = own.Relu (x)", "Relu (a) => (b) { b = Neg (a) }"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_call_gives_what_onnxruntime_does(case, tmp_path):
    assert_matches_oracle(parsed(*CASES[case]), tmp_path, x=X)


def test_an_attribute_that_is_handed_on_unset_takes_the_inner_default(tmp_path):
    model = parsed("t = own.Outer (x)  y = own.Outer <k = 3.0> (t)", LEAK, handing_on("k"))
    assert_matches_oracle(model, tmp_path, x=X)


def test_a_call_takes_its_own_overload(tmp_path):
    model = parsed("t = own.Leak (x)  y = own.Leak (t)", LEAK, LEAK.replace("0.5", "3.0"))
    model.functions[1].overload = model.graph.node[1].overload = "steep"
    assert_matches_oracle(model, tmp_path, x=X)
    model.graph.node[1].overload = "absent"
    with pytest.raises(TilewrightError, match=r"own\.Leak:absent at 'y'"):
        import_onnx(saved(model, tmp_path))


def test_a_function_may_have_another_opset_if_its_operators_mean_the_same(tmp_path):
    assert_matches_oracle(parsed("y = own.Leak (x)", LEAK, function_opset=16), tmp_path, x=X)
    model = parsed("y = own.F (x)", "F (a) => (b) { b = Softmax (a) }", function_opset=11)
    with pytest.raises(TilewrightError, match="'F' uses Softmax of opset 11"):
        import_onnx(saved(model, tmp_path))


def test_a_function_that_calls_itself_is_refused(tmp_path):
    with pytest.raises(TilewrightError, match="'F' calls itself"):
        import_onnx(saved(parsed("y = own.F (x)", "F (a) => (b) { b = own.F (a) }"), tmp_path))


def test_calls_that_double_at_each_level_are_refused_before_they_are_inlined(tmp_path):
    levels = [
        f"F{n} (a) => (b) {{ t = own.F{n + 1} (a)  b = own.F{n + 1} (t) }}" for n in range(40)
    ]
    model = parsed("y = own.F0 (x)", *levels, "F40 (a) => (b) { b = Neg (a) }")
    with pytest.raises(TilewrightError, match="more than 100,000 nodes"):
        import_onnx(saved(model, tmp_path))
