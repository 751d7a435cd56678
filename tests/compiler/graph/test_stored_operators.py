"""What stored graphs call operators, their attributes and the attributes' values. Files outlive
releases, so these tables may be added to and never changed."""

import json
import re
from dataclasses import MISSING, fields

import pytest

import tilewright.compiler.serialize  # noqa: F401  (registers every operator that is stored)
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import registered_operators
from tilewright.compiler.ops.arithmetic import Requantization
from tilewright.compiler.ops.elementwise import BINARY, UNARY
from tilewright.compiler.ops.fixed_point import Saturation
from tilewright.compiler.ops.movement import PadMode
from tilewright.compiler.ops.reductions import REDUCERS
from tilewright.compiler.ops.shapes import Window

# With their defaults as JSON, where `{}` is a group of attributes with its own defaults.
ATTRIBUTES = """
Requantization: output_zero=0 low=-128 high=127 rounding=0
Saturation: dtype="int8" zero=0 low=-128 high=127
Window: stride=[1,1] dilation=[1,1] padding=[0,0,0,0]
arg_max: axis=-1 keep_dims=false dtype="int64" smallest=false last=false
argsort: axis=-1 descending=false
average_pool: kernel window={} counted_padding=[0,0,0,0]
binary: function
call_external: function shape dtype="float32"
call_kernel: function
cast: dtype
clip: low=null high=null
concatenate: axis
conv2d: window={} groups=1
cumulative_sum: axis exclusive=false reverse=false
decode_boxes: scales
dequantize: scale zero_point=0
dequantize_channels:
dynamic_quantize: rule
dynamic_scale: rule
dynamic_zero_point: rule
expand: shape
fixed_point_interpolation: function="lookup"
fixed_point_linear: zeros shifts fraction_bits output={} multiplier=1
fixed_point_norm: axes centred input_zero epsilon gain_shift fraction_bits output={}
    rounds_squares=false
fixed_point_product: zeros multiplier shift output={}
fixed_point_softmax: axis steps_in_one distance_scale=[1,0] mask_scale=[1,0] output={}
    least_peak=null
fixed_point_total: axes keep_dims input_zero multiplier shift output={}
float64_requantize: output={}
gather: axis=0 batch_axes=0
gather_elements: axis=0
gather_nd: batch_axes=0
inverse_total:
layer_norm: axes=[-1] epsilon=1e-05 centred=true
lookup: function="lookup"
lstm_activation: tanh_count=0
lstm_cell: integer_bits coupled=false low=-32768 high=32767
lstm_hidden: integer_bits scale zero=0
lstm_layer_norm: scale least_variance=1
lstm_peephole: scale
lstm_recurrence: hidden_zero=0
matmul:
max_pool: kernel window={}
non_max_suppression: count max_overlap min_score
multiply_bytes:
pad: padding value=0 mode="constant"
pad_with_zero_point: padding
quantize: scale zero_point=0 dtype="int8" rounding=2
quantized_add: a_zero a_scale b_zero b_scale multiplier shift output={} subtract=false
quantized_average_pool: kernel window={} low=-128 high=127
quantized_bilinear:
quantized_conv2d: window={} groups=1 input_zero=0 weight_zero=0 output={}
quantized_conv2d_16x8: window={} groups=1
    input_zero=0 dtype="int16" output_zero=0 low=-32768 high=32767
    rounding=0 weight_zero=0
quantized_matmul: input_zero=0 weight_zero=0 output={}
quantized_matmul_16x8: input_zero=0 dtype="int16" output_zero=0 low=-32768 high=32767
    rounding=0 weight_zero=0
quantized_max_pool: kernel window={} low=-128 high=127
quantized_multiply: a_zero b_zero multiplier shift output={}
quantized_prelu: input_zero slope_zero positive_scale negative_scale output={}
quantized_softmax:
quantized_squared_difference: a_zero a_scale b_zero b_scale multiplier shift output={}
quantized_sum_pool: kernel multiplier shift window={} input_zero=0 output={}
recenter:
reduce: function axes keep_dims=false
remove_zero_point: operand=0
reshape: shape
resize: axis size method="nearest" coordinates="asymmetric" nearest="floor" scale=null
    cubic_coefficient=-0.75 exclude_outside=false antialias=false
rotate_pairs: shift=0
row_bytes: passes=1
row_peak:
sample:
scale_sums: shift grouped=false
select_boxes: count centred=false
slice: start size step=null
softmax: axis=-1 beta=1.0 log=false
sort: axis=-1 descending=false
svdf_filter: scale zero=0
tflite_int16_add: a_scale b_scale scale low=-32768 high=32767 subtract=false
tflite_int16_dense: low=-32768 high=32767
tflite_int16_lookup: function
tflite_int16_matmul: multiplier shift
tflite_int16_multiply: scale low=-32768 high=32767
tflite_int16_pool: kernel window={} averages=false low=-32768 high=32767
tflite_int16_rescale: function scale negative_scale input_zero=0 dtype="int16" output_zero=0
    low=-32768 high=32767 slope_zero=0
tflite_int16_sigmoid: multiplier shift is_tanh=false
tflite_int16_softmax: scale
tflite_int16_sum: axes keep_dims scale
tile: repeats
top_k: count axis=-1 smallest=false
transpose: permutation
unary: function parameters=[]
update_rows: axis=0
where:
wide_gate: shift function="gate"
wide_norm: centred epsilon
wide_powers: multiplier shift
wide_product: shift
"""
UNARY_NAMES = """
    abs ceil cos elu erf exp floor gelu gelu_tanh hard_sigmoid hard_swish is_nan leaky_relu log
    mish negative not reciprocal round_away round_even rsqrt sigmoid sign silu sin softplus
    softsign sqrt square tanh
"""
BINARY_NAMES = """
    add and divide equal floor_divide greater greater_equal less less_equal maximum minimum modulo
    multiply not_equal or power prelu remainder squared_difference subtract xor
"""
MADE_BY_PASSES = {"fused"}

CLASSES = registered_operators() | {c.__name__: c for c in (Requantization, Saturation, Window)}
PINNED = {
    name: set(attributes.split())
    for name, attributes in re.findall(r"(?m)^(\w+):(.*(?:\n .*)*)", ATTRIBUTES)
}


def described(field):
    if field.default is MISSING:
        return field.name
    default = json.dumps(field.default, separators=(",", ":"), default=group)
    return f"{field.name}={default}"


def group(default):
    assert default == type(default)()
    return {}


def test_every_built_in_operator_is_pinned():
    built_in = {name for name, cls in CLASSES.items() if cls.__module__.startswith("tilewright.")}
    assert built_in - MADE_BY_PASSES == PINNED.keys()


@pytest.mark.parametrize("name", PINNED)
def test_attributes_stay_as_they_are_and_a_new_one_has_a_default(name):
    present = set(map(described, fields(CLASSES[name])))
    assert not PINNED[name] - present, "stored graphs rely on these names and defaults"
    added = present - PINNED[name]
    assert all("=" in attribute for attribute in added), "older files lack it: give it a default"
    assert not added, "pin it in ATTRIBUTES"


def test_the_values_of_attributes_keep_their_spelling():
    assert (set(UNARY), set(BINARY)) == (set(UNARY_NAMES.split()), set(BINARY_NAMES.split()))
    assert {mode.name: mode.value for mode in Rounding} == {"DOUBLE": 0, "AWAY": 1, "EVEN": 2}
    assert set(REDUCERS) == {"max", "mean", "min", "product", "sum"}
    assert set(PadMode) == {"constant", "edge", "reflect", "symmetric", "wrap"}
