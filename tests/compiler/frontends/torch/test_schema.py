"""Every field of the .pt2 schema, and every argument of every supported operator, is accounted
for."""

import dataclasses
import importlib
import inspect
import typing
import warnings

import numpy as np
import pytest

from support.handlers import unread_parameters
from support.torch_models import (
    Function,
    assert_matches,
    edited,
    exported,
    members_of,
    nn,
    torch,
    written,
)
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.torch import HANDLERS, import_module, import_pt2
from tilewright.compiler.frontends.torch.handlers import VIEWS, operator_name
from tilewright.compiler.frontends.torch.importer import PLACEMENT

F, aten = nn.functional, torch.ops.aten

READ = {
    "ExportedProgram": "graph_module opset_version range_constraints schema_version verifiers "
    "guards_code",
    "SchemaVersion": "major",
    "RangeConstraint": "min_val max_val",
    "GraphModule": "graph signature module_call_graph",
    "ModuleCallEntry": "signature",
    "ModuleCallSignature": "in_spec out_spec forward_arg_names",
    "GraphSignature": "input_specs output_specs",
    "InputSpec": "user_input parameter buffer tensor_constant",
    "UserInputSpec": "arg",
    "InputToParameterSpec": "arg parameter_name",
    "InputToBufferSpec": "arg buffer_name",
    "InputToTensorConstantSpec": "arg tensor_constant_name",
    "OutputSpec": "user_output buffer_mutation parameter_mutation",
    "BufferMutationSpec": "arg buffer_name",
    "ParameterMutationSpec": "arg parameter_name",
    "UserOutputSpec": "arg",
    "Graph": "nodes tensor_values",
    "Node": "target inputs outputs metadata name",
    "NamedArgument": "name arg",
    "Argument": "as_none as_tensor as_tensors as_int as_ints as_float as_floats as_string "
    "as_strings as_bool as_bools as_sym_int as_sym_ints as_sym_bool as_sym_bools as_sym_float "
    "as_sym_floats as_scalar_type as_optional_tensor as_optional_tensors as_nested_tensors "
    "as_int_lists as_float_lists",
    "TensorArgument": "name",
    "OptionalTensorArgument": "as_tensor as_none",
    "SymIntArgument": "as_name as_int",
    "SymBoolArgument": "as_name as_bool",
    "SymFloatArgument": "as_name as_float",
    "TensorMeta": "dtype sizes strides storage_offset layout",
    "SymInt": "as_expr as_int",
    "SymExpr": "expr_str hint",
    "SymExprHint": "as_int",
    "PayloadConfig": "config",
    "PayloadMeta": "path_name use_pickle tensor_meta",
}
REFUSED = {
    "Argument": "as_complex as_custom_obj as_graph as_operator as_string_to_argument",
    "InputSpec": "custom_obj token",  # with the operators that take them
    "OutputSpec": "loss_output gradient_to_parameter gradient_to_user_input token",
}
WITHOUT_EFFECT = {
    "ExportedProgram": "torch_version",
    "SchemaVersion": "minor",
    "GraphModule": "metadata treespec_namedtuple_fields",
    "ModuleCallEntry": "fqn",
    "ModuleCallSignature": "inputs outputs",
    "InputSpec": "constant_input",  # its value is written into the nodes
    "InputToBufferSpec": "persistent",
    "OutputSpec": "user_input_mutation",  # the results are right, and the caller's array is kept
    # The signature repeats the first two, and the nodes compute the numbers.
    "Graph": "inputs outputs sym_int_values sym_bool_values sym_float_values custom_obj_values "
    "is_single_tensor_return",
    "Node": "is_hop_single_tensor_return",
    "NamedArgument": "kind",
    "Argument": "as_memory_format as_layout as_device",
    "TensorMeta": "requires_grad device",
    "SymExprHint": "as_bool as_float",
    "PayloadMeta": "is_param",
}


def classes_in(annotation):
    if dataclasses.is_dataclass(annotation):
        return [annotation]
    return [each for inner in typing.get_args(annotation) for each in classes_in(inner)]


def test_every_field_is_read_or_refused_or_has_no_effect():
    from torch._export.serde import schema

    pending, seen = [schema.ExportedProgram, schema.PayloadConfig], set()
    while pending:
        record = pending.pop()
        name, fields = record.__name__, typing.get_type_hints(record)
        seen.add(name)
        read, *others = (table.get(name, "").split() for table in (READ, REFUSED, WITHOUT_EFFECT))
        assert {field.name for field in dataclasses.fields(record)} == set(read).union(*others)
        pending += [
            c for field in read for c in classes_in(fields[field]) if c.__name__ not in seen
        ]
    assert seen == set(READ)


UNREAD = {
    "for training": "momentum padding_idx scale_grad_by_freq sparse sparse_grad",
    "a choice of kernel": "cudnn_enable cudnn_enabled path implicit copy sorted stable",
    "implied by the input's shape": "N C HxW",
    "the result is cast to its recorded type": "half_to_float",
}
GIVE_ONLY_THE_TYPE = {
    "dtype": "alias contiguous detach to type_as _to_copy clone lift_fresh_copy scalar_tensor "
    "empty empty_like new_empty zeros zeros_like new_zeros ones ones_like new_ones full "
    "full_like new_full",
    "other": "alias contiguous detach to type_as _to_copy clone lift_fresh_copy",
    "x": "new_empty new_zeros new_ones new_full",
}
DESCRIBE_THE_INPUT = {"quant_min", "quant_max", "dtype", "out_dtype"}
"""Of PT2E's dequantisers, whose result is cast to its recorded type."""
UNKNOWN_TO_HANDLERS = {"out_dtype", "round.decimals", "round_.decimals", "view.dtype"}
"""Arguments, and overloads with one, that are refused as any that a handler does not name is."""


def supported_schemas():
    importlib.import_module("torch.ao.quantization.fx._decomposed")  # It declares PT2E's operators.
    for schema in torch._C._jit_get_all_schemas():
        name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        key = operator_name(name.replace("::", "."))
        is_exportable = name.startswith(
            ("aten::", "quantized_decomposed::")
        ) and torch._C._dispatch_has_kernel(name)
        if key and is_exportable and not any(each.is_out for each in schema.arguments):
            yield name.removeprefix("aten::"), key, schema


def test_every_argument_of_every_overload_has_its_place_and_its_default():
    checked = set()
    for name, key, schema in supported_schemas():
        parameters = inspect.signature(HANDLERS[key]).parameters
        assert not any(each.kind is each.VAR_KEYWORD for each in parameters.values()), name
        checked.add(key)
        for argument in schema.arguments[1:]:
            if argument.name in PLACEMENT or UNKNOWN_TO_HANDLERS & {name, argument.name}:
                continue
            assert argument.name in parameters, (name, argument.name)
            if argument.has_default_value() and argument.name not in unread_parameters(
                HANDLERS[key]
            ):
                own, wanted = parameters[argument.name].default, argument.default_value
                wanted = 0 if wanted == "valid" else wanted
                assert set(np.ravel(own or 0)) == set(np.ravel(wanted or 0)), (name, argument.name)
    assert checked == set(HANDLERS)


def test_what_a_handler_takes_and_does_not_read_cannot_change_the_result():
    harmless = " ".join(UNREAD.values()).split()
    for key, handler in HANDLERS.items():
        described = DESCRIBE_THE_INPUT if ".dequantize_" in key else set()
        for name in unread_parameters(handler) - {"emit", *described}:
            assert name in harmless or key in GIVE_ONLY_THE_TYPE.get(name, "").split(), (key, name)


def test_every_operator_that_returns_a_view_is_known_as_one():
    for name, key, schema in supported_schemas():
        alias = schema.returns[0].alias_info if schema.returns else None
        assert key in VIEWS or not alias or alias.is_write, name


def arguments(x):
    whole, tenths = (x * 3).int(), torch.ones_like(x)
    unsigned, signed = whole.to(torch.uint8), whole.to(torch.int8)
    return (
        torch.diff(x), torch.diff(x, 2, 1, x[:, :1], whole), torch.diff(x > 0), x.diff(0, 1, x),
        (whole.long() + 2**40).floor() - 2**40, unsigned > signed, torch.cat([unsigned, signed]),
        torch.div(x * 1e30, 3, rounding_mode="trunc"), torch.div(x, 0.3, rounding_mode="trunc"),
        torch.div(tenths, 0.1, rounding_mode="floor"), tenths // 0.1, aten.any.dims(x > 0, []),
        torch.linalg.vector_norm(x * 1e25, 2, 1, dtype=torch.float64),
        torch.linalg.vector_norm(x.relu(), 0, 1), aten.elu(x, 2, 3, -0.5),
        x.var(1, correction=9).isinf(),
        torch._weight_norm(x, x[:1, :1, :, :1], -2), F.pad(x, (-1, 2, 1, -2), "circular"),
        *aten.split.sizes(x, [1, 3], 1), aten.upsample_bilinear2d(x, [8, 9], False, scales_w=2.0),
    )  # fmt: skip


def factors_that_keep_or_double_a_size(x):
    modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
    # Outputs whose sides sum to 128, and to 129.
    wide = x[:, :1].repeat(1, 1, 1, 20)
    return (
        *(F.interpolate(x, scale_factor=(1.19, 2.15), mode=mode) for mode in modes),
        *(F.interpolate(wide[..., :width], scale_factor=(2.19, 1)) for width in (118, 119)),
        F.interpolate(x, scale_factor=(1.19, 0.6), mode="bicubic", antialias=True),
        F.interpolate(x[0], scale_factor=1.15),
    )


@pytest.mark.parametrize("function", [arguments, factors_that_keep_or_double_a_size])
@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
def test_unusual_arguments_match_pytorch(function, tmp_path):
    module, x = Function(function), torch.randn(1, 4, 5, 6, generator=torch.manual_seed(0))
    assert_matches(import_pt2(exported(module, x, tmp_path)), module, x)


def in_autocast(x):
    with torch.autocast("cpu"):
        return x @ x.mT


REFUSED_CALLS = {
    "'decimals'": lambda x: x.round(decimals=1),
    "'dtype'": lambda x: x.view(torch.int32),
    "'out'": lambda x: torch.baddbmm(x, x, x, out=x * 1),
    "divisor_override": lambda x: F.avg_pool2d(x, 2, divisor_override=3),
    "complex numbers": lambda x: x * 1j,
    "whole start and step": lambda x: torch.arange(0.5, 4.5, 1.5, dtype=torch.int64),
    "wrap_with_autocast": in_autocast,
}


def test_an_argument_that_is_not_followed_is_refused_by_name(tmp_path):
    module = Function(lambda x: [call(x) for call in REFUSED_CALLS.values()])
    with pytest.raises(TilewrightError) as refusal:
        import_pt2(exported(module, torch.ones(1, 2, 2), tmp_path))
    assert [cause for cause in REFUSED_CALLS if cause not in str(refusal.value)] == []


def test_autocast_in_a_module_is_noted_since_it_does_not_round():
    assert "widened" in import_module(Function(in_autocast), torch.ones(2, 2)).notes[0]


class Scaled(nn.Module):
    def forward(self, x, times):
        return x * times


def test_a_constant_input_is_built_in_and_a_dynamic_number_is_refused(tmp_path):
    x = torch.randn(3)
    assert_matches(import_pt2(exported(Scaled(), (x, 3), tmp_path)), lambda x: x * 3, x)
    path = exported(Scaled(), (x, 3), tmp_path, dynamic_shapes=(None, torch.export.Dim.DYNAMIC))
    with pytest.raises(TilewrightError, match="'times': it is a dynamic number"):
        import_pt2(path)


@pytest.fixture(scope="module")
def strided(tmp_path_factory):
    """A layer whose weights and bias are views into one storage, and its file."""
    layer, storage = nn.Linear(3, 2), torch.randn(12)
    layer.weight.data, layer.bias.data = storage[2:8].view(3, 2).t(), storage[7::3]
    with warnings.catch_warnings(action="ignore"):  # that no one tensor covers the storage
        return layer, exported(layer, torch.ones(1, 3), tmp_path_factory.mktemp("pt2"))


def test_strides_offsets_and_byte_order_are_read(strided, tmp_path):
    (layer, path), x = strided, torch.randn(1, 3)
    assert_matches(import_pt2(path), layer, x)
    members = members_of(path) | {"model/byteorder": b"big"}
    for name in [name for name in members if "/weight_" in name]:
        members[name] = np.frombuffer(members[name], "<f4").astype(">f4").tobytes()
    assert_matches(import_pt2(written(members, tmp_path)), layer, x)


def test_weights_with_no_values_are_refused(tmp_path):
    with torch.device("meta"):
        path = exported(nn.Linear(300, 2000), torch.ones(1, 300), tmp_path)
    with pytest.raises(TilewrightError, match="'weight', 'bias': the file has no values"):
        import_pt2(path)


def with_a_loss(program):
    specs = program["graph_module"]["signature"]["output_specs"]
    specs.append({"loss_output": {"arg": {"name": "linear"}}})


def with_another_result_shape(program):
    program["graph_module"]["graph"]["tensor_values"]["linear"]["sizes"][1] = {"as_int": 9}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda program: program.update(opset_version={"aten": 99}), "version 99 of ATen"),
        (with_a_loss, "it is for training"),
        (with_another_result_shape, r"PyTorch gives the shape \[1, 9\]"),
    ],
)
def test_a_field_that_is_not_followed_is_refused_when_it_is_set(change, cause, strided):
    with pytest.raises(TilewrightError, match=cause):
        import_pt2(edited(strided[1], change))


def test_a_sparse_layout_is_refused(strided):
    def make_sparse(weights):
        weights["config"]["weight"]["tensor_meta"]["layout"] = 1

    path = edited(strided[1], make_sparse, "data/weights/model_weights_config.json")
    with pytest.raises(TilewrightError, match="'weight': its layout is sparse"):
        import_pt2(path)
