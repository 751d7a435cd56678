"""Every field of LiteRT's schema is read, is refused when it is set, or leaves results alone."""

import contextlib
import functools

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from support import tflite_layers as layers
from support.tflite_cases import CASES, detections, moved, unary
from support.tflite_models import RELU, Model, assert_agrees, first_run, packed, unpacked
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite import SUPPORTED_OPERATORS, import_tflite
from tilewright.compiler.frontends.tflite.model_file import REVIEWED_FIELDS, read_model
from tilewright.compiler.frontends.tflite.options import OPTION_TABLES


def agrees(data, samples, steps=0):
    assert_agrees(first_run(import_tflite(data, "model"), *samples), data, samples, steps)


def built(build, dtype="int8"):
    """The file as objects, and samples for it."""
    model = Model(dtype=dtype)
    return unpacked(model.to_bytes(build(model))), model.samples


def dense(model):
    return layers.dense(model, model.input((2, 8)), 4)


def tables_of(file):
    """One of each table in a dense layer's file. The tensor is the weights."""
    graph = file.subgraphs[0]
    weights = graph.tensors[graph.operators[0].inputs[1]]
    return {
        "Model": file,
        "SubGraph": graph,
        "OperatorCode": file.operatorCodes[0],
        "Operator": graph.operators[0],
        "Tensor": weights,
        "QuantizationParameters": weights.quantization,
        "Buffer": file.buffers[weights.buffer],
    }


def changed(table, **fields):
    file, samples = built(dense)
    vars(tables_of(file)[table]).update(fields)
    return packed(file), samples


# The tables that describe the model

READ = {
    "Model": "operatorCodes subgraphs buffers signatureDefs",
    "SubGraph": "tensors inputs outputs operators",
    "SignatureDef": "inputs signatureKey subgraphIndex",
    "TensorMap": "name tensorIndex",
    "OperatorCode": "deprecatedBuiltinCode builtinCode customCode",
    "Operator": "opcodeIndex inputs outputs builtinOptionsType builtinOptions customOptions "
    "largeCustomOptionsOffset largeCustomOptionsSize",
    "Tensor": "shape type buffer name quantization shapeSignature hasRank sparsity",
    "QuantizationParameters": "scale zeroPoint quantizedDimension",
    "Buffer": "data offset size",
}
HARMLESS = [
    ("Model", {"description": "words", "metadataBuffer": [0]}),
    ("Model", {"metadata": [schema.MetadataT("min_runtime_version", 0)]}),
    ("Model", {"externalBufferGroups": [], "externalBuffers": []}),
    ("SubGraph", {"name": "main", "debugMetadataIndex": 0}),
    ("OperatorCode", {"version": 4}),
    ("Operator", {"intermediates": [0], "mutatingVariableInputs": [True, False, False]}),
    ("Operator", {"customOptionsFormat": 1, "debugMetadataIndex": 0}),
    ("Operator", {"builtinOptions2Type": 1, "builtinOptions2": schema.DilateOptionsT()}),
    ("Tensor", {"variantTensors": [schema.VariantSubTypeT()]}),
    ("QuantizationParameters", {"min": [-0.001], "max": [0.001]}),
]
REFUSED = [
    ("Model", {"version": 4}, "schema version 4"),
    ("Tensor", {"isVariable": True}, "keep state between runs"),
    ("Tensor", {"externalBuffer": 1}, "external buffers"),
    *(
        (
            "QuantizationParameters",
            {
                "detailsType": getattr(schema.QuantizationDetails, f"{table}Quantization"),
                "details": getattr(schema, f"{table}QuantizationT")(),
            },
            f"{name} quantisation",
        )
        for table, name in {
            "Custom": "custom",
            "Blockwise": "blockwise",
            "MultiAxis": "multi-axis",
        }.items()
    ),
]


def field_count(table):
    builder = flatbuffers.Builder(0)
    getattr(schema, f"{table}Start")(builder)
    return len(builder.current_vtable)


@pytest.mark.parametrize("table", REVIEWED_FIELDS)
def test_every_field_of_a_table_is_accounted_for(table):
    tried = {name for owner, fields, *_ in HARMLESS + REFUSED if owner == table for name in fields}
    if table == "SignatureDef":
        tried.add("outputs")  # They only rename the subgraph's, and test_signatures.py sets them.
    assert set(vars(getattr(schema, f"{table}T")())) == tried | set(READ[table].split())
    assert REVIEWED_FIELDS[table] == field_count(table)


@pytest.mark.parametrize(("table", "fields"), HARMLESS)
def test_a_harmless_field_changes_nothing_in_litert_either(table, fields):
    agrees(*changed(table, **fields))


@pytest.mark.parametrize(("table", "fields", "message"), REFUSED)
def test_a_field_that_is_not_read_is_refused_by_name(table, fields, message):
    with pytest.raises(TilewrightError, match=message):
        import_tflite(changed(table, **fields)[0], "model")


@pytest.mark.parametrize("table", [*REVIEWED_FIELDS, "FullyConnectedOptions"])
def test_a_field_from_a_later_schema_is_refused(table, monkeypatch):
    model, count = Model(), field_count(table)
    x = model.input((2, 8))
    model.signature("serving_default", {"x": x}, layers.dense(model, x, 4))

    def start_with_one_more_field(builder):
        builder.StartObject(count + 1)
        builder.PrependInt32Slot(count, 7, 0)

    monkeypatch.setattr(schema, f"{table}Start", start_with_one_more_field)
    with pytest.raises(TilewrightError, match=f"field {count} of the table {table} .* Upgrade"):
        import_tflite(model.to_bytes(), "model")


@pytest.mark.parametrize("dtype", [name for name in vars(schema.TensorType) if name.isupper()])
def test_every_type_is_known_by_its_name(dtype):
    model = Model()
    x = model.tensor((2,), dtype.lower())
    assert read_model(model.to_bytes(x)).outputs[0].dtype == dtype.lower()


@pytest.mark.parametrize("left_out", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_operator_may_be_named_in_either_field(left_out):
    file, samples = built(lambda m: layers.arithmetic(m, "MUL", m.input((9,)), m.input((9,))))
    setattr(file.operatorCodes[0], left_out, 0)
    agrees(packed(file), samples)


TAIL_OFFSET = 4096


def test_weights_may_follow_the_flatbuffer_and_inline_ones_come_first():
    file, samples = built(dense)
    buffer = tables_of(file)["Buffer"]
    other_weights = buffer.data[::-1].tobytes()
    buffer.offset, buffer.size = TAIL_OFFSET, len(other_weights)
    agrees(packed(file).ljust(TAIL_OFFSET) + other_weights, samples)
    buffer.data = None
    agrees(packed(file).ljust(TAIL_OFFSET) + other_weights, samples)


def test_a_bias_may_be_left_out_and_weights_may_not():
    agrees(*changed("Operator", inputs=[0, 1, -1]))
    with pytest.raises(TilewrightError, match="input 1 is missing"):
        import_tflite(changed("Operator", inputs=[0, -1, 2])[0], "model")


# Options


def option_fields(table):
    return vars(getattr(schema, f"{table}T")())


def test_every_supported_operator_whose_options_have_fields_reads_its_table():
    def plain(name):
        return name.removesuffix("Options").replace("_", "").lower()

    tables = [name for name in vars(schema.BuiltinOptions) if name.endswith("Options")]
    own = {plain(table): table for table in tables if option_fields(table)}
    for kind in SUPPORTED_OPERATORS:
        if plain(kind) in own:
            assert OPTION_TABLES[kind] == own[plain(kind)]
    assert set(OPTION_TABLES) <= set(SUPPORTED_OPERATORS)


def case_of(kind, dtype):
    """The first of the operators' cases that has this one, with its place in the file."""
    for build, case_dtype, _, steps in (case.values for case in CASES):
        if case_dtype == dtype and kind in (kinds := kinds_in(build, dtype)):
            return build, kinds.index(kind), steps
    return None


@functools.cache
def kinds_in(build, dtype):
    model = Model(dtype=dtype)
    return [operator.kind for operator in read_model(model.to_bytes(build(model))).operators]


def other_values(name, value):
    if name == "fusedActivationFunction":
        return range(schema.ActivationFunctionType.SIGN_BIT + 2)
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value + 2]
    if isinstance(value, bytes):
        return [value + b"2"]
    return [[1], [-1]] if name != "quantSpec" else [[], [1]]


@pytest.mark.parametrize(("kind", "table"), OPTION_TABLES.items())
def test_any_option_at_another_value_agrees_with_litert_or_is_refused(kind, table):
    tried = set()
    for dtype in ("float32", "int8", "bool"):
        if (case := case_of(kind, dtype)) is None:
            continue
        build, place, steps = case
        file, samples = built(build, dtype)
        operator = file.subgraphs[0].operators[place]
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        options = operator.builtinOptions = (
            operator.builtinOptions or getattr(schema, f"{table}T")()
        )
        agrees(packed(file), samples, steps)
        for name, usual in list(vars(options).items()):
            for value in other_values(name, usual):
                setattr(options, name, value)
                with contextlib.suppress(TilewrightError):
                    agrees(packed(file), samples, steps)
            setattr(options, name, usual)
            tried.add(name)
    assert tried == set(option_fields(table))


def floats(kind, options=None, **fields):
    return lambda m: m.op(kind, [m.input((3, 4)), m.input((3, 4))], None, options, **fields)


@pytest.mark.parametrize(
    "build",
    [
        floats("ADD"),
        floats("ADD", "Mul", fusedActivationFunction=RELU),
        floats("MAXIMUM", "Add", fusedActivationFunction=RELU),
        floats("FULLY_CONNECTED"),
        floats("FULLY_CONNECTED", "Conv2D", fusedActivationFunction=RELU),
        unary("TANH", options="Gelu", approximate=True),
        unary("SOFTMAX"),
        unary("LEAKY_RELU"),
    ],
)
def test_an_absent_table_or_another_operators_gives_the_defaults(build):
    file, samples = built(build, "float32")
    agrees(packed(file), samples)


def sliced(begin, end, strides, **fields):
    return moved("STRIDED_SLICE", begin, end, strides, options="StridedSlice", **fields)


def test_a_slices_end_may_count_from_its_beginning():
    file, samples = built(sliced([1, -2, 4, 0], [1, 2, -3, 4], [1, 1, -1, 2], offset=True))
    agrees(packed(file), samples)


TANH = schema.ActivationFunctionType.TANH
SLICE = [0, 1], [2, 4], [1, 1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (floats("ADD", "Add", fusedActivationFunction=TANH), "fused activation TANH"),
        (floats("MUL", "Mul", fusedActivationFunction=9), "function has the unknown value 9"),
        (floats("FULLY_CONNECTED", "FullyConnected", weightsFormat=1), "weights_format is set"),
        (floats("FULLY_CONNECTED", "FullyConnected", quantSpec=[1]), "quant_spec is set"),
        (
            floats("CONCATENATION", "Concatenation", fusedActivationFunction=RELU),
            "fused_activation_function is set",
        ),
        (floats("PACK", "Pack", valuesCount=3), "values_count is 3, and there are 2"),
        (
            lambda m: layers.pool(m, "MAX_POOL_2D", m.input((1, 4, 4, 1)), (2, 2), (1, 1), 2),
            "padding has the unknown value 2",
        ),
        (sliced(*SLICE, ellipsisMask=3), "ellipsis_mask has more than one bit"),
        (sliced(*SLICE, newAxisMask=4), "new_axis_mask has bits beyond"),
        (sliced(*SLICE, offset=True, beginMask=2), "offset is supported with no mask"),
        (sliced([0, 5], [2, 4], [1, 1], offset=True), "offset of 4 from 5 leaves an axis of 7"),
        (sliced([1], [0], [-1], shrinkAxisMask=1), "needs a stride above zero"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_named(build, message):
    with pytest.raises(TilewrightError, match=message):
        import_tflite(packed(built(build, "float32")[0]), "model")


# The detection post-process, whose options are a flexbuffer


def detector(**changes):
    file, samples = built(detections, "float32")
    operator = file.subgraphs[0].operators[0]
    options = flexbuffers.Loads(operator.customOptions.tobytes()) | changes
    operator.customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    return file, samples


def test_custom_options_may_follow_the_flatbuffer():
    file, samples = detector()
    operator = file.subgraphs[0].operators[0]
    tail, operator.customOptions = operator.customOptions.tobytes(), None
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = TAIL_OFFSET, len(tail)
    agrees(packed(file).ljust(TAIL_OFFSET) + tail, samples)


@pytest.mark.parametrize(
    "changes",
    [
        {"_output_quantized": True, "_output_types": ["float"]},
        {"use_regular_nms": None, "nms_score_threshold": None},
        {"num_classes": 4},
        {"max_detections": 5.0, "y_scale": 8},
    ],
)
def test_a_detectors_options_are_read_as_litert_reads_them(changes):
    file, samples = detector(**changes)
    agrees(packed(file), samples)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_regular_nms": "1"}, "use_regular_nms is missing or is no number"),
        ({"h_scale": None}, "h_scale is missing"),
        ({"num_classes": 2}, "num_classes is 2, and each box has 4 scores"),
        ({"num_classes": 5}, "num_classes is 5"),
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold is 0.0"),
        ({"max_classes_per_detection": 2}, "max_classes_per_detection"),
        ({"use_regular_nms": True, "detections_per_class": 2}, "detections_per_class"),
    ],
)
def test_a_detectors_option_that_cannot_be_honoured_is_named(changes, message):
    with pytest.raises(TilewrightError, match=message):
        import_tflite(packed(detector(**changes)[0]), "model")


# Scales and types that a kernel would ignore


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.op("RESHAPE", [m.input((4,)), [2, 2]], m.result("uint8")), "uint8 and .*int8"),
        (floats("CONCATENATION", "Concatenation"), "same scale and zero point"),
        (lambda m: m.op("REDUCE_MAX", [m.input((4, 4)), [0]]), "same scale and zero point"),
        (
            lambda m: m.op("PADV2", [m.input((4,)), [[1, 1]], m.constant(np.int8([3]))]),
            "same scale and zero point",
        ),
        (unary("SOFTMAX", options="Softmax", beta=1.0), "must have the scale 1/256"),
    ],
)
def test_quantisation_that_a_kernel_would_ignore_is_refused(build, message):
    with pytest.raises(TilewrightError, match=message):
        import_tflite(packed(built(build)[0]), "model")
