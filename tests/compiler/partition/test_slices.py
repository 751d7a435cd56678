"""Attention runs a head at a time, so that its scores stay on chip."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import cramped_config
from support.tflite_graphs import random_design
from support.tflite_models import Model, run_litert
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.hardware.verification import verify


def attention(heads, tokens, depth, shared_keys=False, gives_scores=False):
    model = Model()
    queries = model.input((*heads, tokens, depth))
    keys, values = (model.input((*(() if shared_keys else heads), tokens, depth)) for _ in "kv")
    scores = model.result(shape=(*heads, tokens, tokens), scale=queries.scale * keys.scale * 300)
    model.op("BATCH_MATMUL", [queries, keys], scores, "BatchMatMul", adjY=True)
    shares = model.result(shape=scores.shape, scale=1 / 256, zero=-128)
    model.op("SOFTMAX", [scores], shares, "Softmax", beta=0.1 / scores.scale)
    mixed = model.result(shape=queries.shape, scale=values.scale / 2)
    model.op("BATCH_MATMUL", [shares, values], mixed, "BatchMatMul")
    return model.to_bytes([scores, mixed] if gives_scores else mixed), model.samples


def checked(data, samples, config=None):
    module = tw.compile(import_tflite(data, "attention"), config)
    inputs = {f"t{index}": sample for index, sample in enumerate(samples)}
    result, wanted = module.run(inputs), run_litert(data, samples)
    np.testing.assert_equal(list(result.outputs.values()), wanted)
    assert len(np.unique(wanted[-1])) > 16
    return module, inputs, result.report


def test_the_scores_never_reach_dram():
    heads, tokens = 6, 128
    _, _, report = checked(*attention((1, heads), tokens, 16))
    (layer,) = (x for x in report.layers if x.macs)
    assert layer.macs == 2 * heads * tokens * tokens * 16
    assert layer.dram_write_bytes < heads * tokens * tokens


@pytest.mark.parametrize(
    "options",
    [
        {"heads": (2, 3), "tokens": 97, "depth": 5},
        {"heads": (7,), "tokens": 70, "depth": 9},
        {"heads": (1, 3), "tokens": 100, "depth": 8, "shared_keys": True},
        {"heads": (1, 3), "tokens": 100, "depth": 8, "gives_scores": True},
        {"heads": (1, 1), "tokens": 200, "depth": 8},
    ],
    ids=["batch", "uneven slices", "shared keys", "scores are an output", "a head is too large"],
)
def test_other_shapes_give_litert_s_bits_in_one_launch(options):
    assert checked(*attention(**options))[2].launches == 1


def test_where_the_host_packs_it_does_so_for_all_heads_at_once():
    without = tw.Config().override({"units.move": False})
    assert checked(*attention((1, 6), 100, 8), without)[2].launches <= 2


@pytest.mark.full
@pytest.mark.parametrize("seed", range(60))
def test_any_attention_on_any_design(seed):
    random = np.random.default_rng(seed)
    heads = tuple(random.integers(1, 5, random.integers(1, 3)).tolist())
    model = attention(heads, int(random.integers(12, 70)), int(random.integers(3, 20)))
    checked(*model, cramped_config(random).override(random_design(seed)))


@pytest.mark.full
def test_the_rtl_runs_slices_in_the_simulator_s_cycles():
    module, inputs, _ = checked(*attention((1, 5), 40, 8), "tiny")
    result = verify(module, inputs)
    assert result.problems == [] and result.total.error == 0
