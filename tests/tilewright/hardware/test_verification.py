"""`verify` must be able to fail, so these plant faults in the simulator."""

from dataclasses import replace

import numpy as np

import tilewright as tw
from support.networks import Network
from tilewright.accel.units import pipeline
from tilewright.hardware.verification import verify
from tilewright.runtime import devices

ARGUMENTS = ("verify", "matmul:40x20x40", "--config", "tiny")


def test_agreement_exits_with_0(cli):
    status, out, _ = cli(*ARGUMENTS)
    assert status == 0 and "same" in out and "agree" in out


def test_a_wrong_bit_is_traced_to_its_instruction_and_address(cli, monkeypatch):
    rescale = pipeline.rescale
    monkeypatch.setattr(pipeline, "rescale", lambda *arguments: rescale(*arguments) + 1)
    status, out, _ = cli(*ARGUMENTS)
    assert status == 1 and "DIFFER" in out
    assert "after instruction" in out and "activation byte" in out and ": gemm " in out


def test_wrong_cycles_exit_with_1(cli, monkeypatch):
    time_program = devices.time_program

    def slower(*arguments):
        trace = time_program(*arguments)
        late = {"start": trace.start + 200, "retire": trace.retire + 200}
        stalls = trace.stalls.copy()
        stalls[:, -1] += 200 * (np.cumsum([op.engine == 2 for op in arguments[0]]) == 1)
        return replace(trace, **late, stalls=stalls, total_cycles=trace.total_cycles + 200)

    monkeypatch.setattr(devices, "time_program", slower)
    status, out, _ = cli(*ARGUMENTS)
    assert status == 1 and "total: the simulator's cycles are +" in out


def test_segments_around_a_host_layer_are_each_verified():
    net = Network((2, 12, 20))
    real = net.builder.apply(tw.graph.op("dequantize", scale=0.5), net.dense(net.input, 24))
    x = net.builder.apply(tw.graph.op("quantize", scale=0.7), real)
    module = tw.compile(net.build(net.dense(net.dense(x, 12), 7)), "tiny")
    result = verify(module)
    assert len(module.program.segments) == 2
    assert [layer.bits_agree for layer in result.layers] == [True] * 3
    assert result.problems == []


def test_an_attention_block_has_every_product_on_the_accelerator_and_passes():
    tokens, heads, depth = 20, 3, 12
    random, builder = np.random.default_rng(0), tw.graph.GraphBuilder("attention")

    def apply(name, *inputs, **attributes):
        return builder.apply(tw.graph.op(name, **attributes), *inputs)

    def linear(x):
        weights = random.standard_normal((heads * depth,) * 2, "float32") / 8
        return apply("matmul", x, builder.constant(weights))

    def by_head(x, order):
        split = apply("reshape", linear(x), shape=(1, tokens, heads, depth))
        return apply("transpose", split, permutation=order)

    x = builder.input("x", (1, tokens, heads * depth), "float32")
    scores = apply("matmul", by_head(x, (0, 2, 1, 3)), by_head(x, (0, 2, 1, 3)))
    mixed = apply("matmul", apply("softmax", scores), by_head(x, (0, 2, 3, 1)))
    merged = apply("reshape", apply("transpose", mixed, permutation=(0, 2, 1, 3)), shape=x.shape)
    builder.output("y", linear(merged))
    module = tw.compile(builder.build(), "tiny", quantize="random")

    width = heads * depth
    assert module.report().macs == 4 * tokens * width * width + 2 * tokens * tokens * width
    assert verify(module).problems == []
