"""Small models of each architecture: against `transformers`, and on every device."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.language_models import encoded, float_logits, saved_model
from tilewright.language import model as model_source

TEXT = "A quick brown fox jumps over the lazy dog."
STRETCHED = {
    "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}  # fmt: skip


def relative_error(actual, expected):
    return np.sqrt(np.square(actual - expected).mean()) / expected.std()


@pytest.mark.parametrize(
    ("kind", "changes", "weights", "most_error"),
    [
        ("llama", {"dtype": ml_dtypes.bfloat16}, "int8", 0.05),
        (
            "llama",
            {"rope_scaling": STRETCHED, "attention_bias": True, "head_dim": 24},
            "int8",
            0.05,
        ),
        ("qwen2", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}, "int8", 0.05),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "dtype": np.float16}, "int8", 0.05),
        ("gpt2", {"activation_function": "gelu"}, "int4", 0.2),
    ],
)
def test_logits_are_near_the_float_models(kind, changes, weights, most_error, tmp_path):
    folder = saved_model(kind, tmp_path, **changes)
    tokens = encoded(folder, TEXT)
    logits = tw.language_model(folder, weights=weights, context=48).logits(tokens)
    assert logits.dtype == np.float32
    assert relative_error(logits, float_logits(folder, tokens)) < most_error


@pytest.mark.parametrize(
    ("kind", "weights"), [("llama", "int4"), ("qwen2", "int8"), ("gpt2", "int8")]
)
def test_the_host_the_simulator_and_the_rtl_generate_the_same(kind, weights, folder_of):
    host, simulated, rtl = (
        tw.language_model(
            folder_of(kind), "tiny", weights=weights, context=32, device=device
        ).generate("Hello", 4, temperature=1)
        for device in ("host", "sim", "rtl")
    )
    assert host.token_ids == simulated.token_ids == rtl.token_ids and len(rtl.token_ids) == 4
    for one, other in ((simulated.prefill, rtl.prefill), (simulated.decode, rtl.decode)):
        assert (one.device, other.device) == ("sim", "rtl")
        assert one.total_cycles == other.total_cycles > 0 and one.launches == 1
        assert {op for x in one.layers if x.device == "host" for op in x.ops} == {"gather"}


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_prefill_and_longer_caches_give_the_bits_of_plain_steps(weights, folder_of, monkeypatch):
    folder, prompt = folder_of("llama"), TEXT[:21]
    plain = tw.language_model(folder, weights=weights, context=40)
    with monkeypatch.context() as patch:
        patch.setattr(model_source, "_PREFILL_TOKENS", 16)
        patch.setattr(model_source, "_LEAST_CACHE", 24)
        model = tw.language_model(folder, weights=weights, context=40)
        result = model.generate(prompt, 99)
        tokens = encoded(folder, prompt) + result.token_ids[:-1]
        logits = model.logits(tokens)
    assert (result.prefill.launches, len(tokens), result.stopped_by) == (2, 40, "context")
    assert result.token_ids == logits[20:].argmax(axis=1).tolist()
    np.testing.assert_array_equal(logits, plain.logits(tokens))


@pytest.mark.parametrize("change", [{"units.move": False}, {"gemm.block_out": 32}])
def test_other_designs_give_the_same_bits(change, folder_of):
    folder, config = folder_of("qwen2"), tw.Config.load().override(change)
    own, usual = (tw.language_model(folder, each, context=20) for each in (config, None))
    np.testing.assert_array_equal(own.logits(range(18)), usual.logits(range(18)))


def test_int4_weights_cross_the_bus_in_fewer_bytes(tmp_path):
    def mlp_bytes(weights):
        report = tw.language_model(folder, weights=weights, context=16).generate("a", 1).decode
        (row,) = (layer for layer in report.layers if layer.name == "h.*.mlp.c_proj")
        return row.dram_read_bytes

    folder = saved_model("gpt2", tmp_path)
    assert mlp_bytes("int4") < 0.65 * mlp_bytes("int8")


def test_a_model_keeps_its_weights_when_the_working_folder_changes(
    folder_of, tmp_path, monkeypatch
):
    folder = folder_of("gpt2")
    saved_model("llama", tmp_path / folder.name)
    monkeypatch.chdir(folder.parent)
    model, tokens = tw.language_model(folder.name, context=48), encoded(folder, TEXT)
    monkeypatch.chdir(tmp_path)
    expected = tw.language_model(folder, context=48).logits(tokens)
    np.testing.assert_array_equal(model.logits(tokens), expected)


def test_repeated_layers_share_a_row_and_nothing_is_lost(folder_of):
    result = tw.language_model(folder_of("gpt2"), context=16).generate("ab", 2)
    report, names = result.decode, [layer.name for layer in result.decode.layers]
    assert {"h.*.ln_1 (norm)", "h.*.ln_2 (norm)", "h.*.attn/cache/scores"} <= set(names)
    assert len(set(names)) == len(names) and not any(name.startswith("h.0") for name in names)
    assert sum(layer.cycles for layer in report.layers) == report.total_cycles
    assert report.macs == 2 * (4 * 64 * 64 + 2 * 64 * 96 + 2 * 16 * 64) + 300 * 64
    assert sum(result.decode_shares.values()) == pytest.approx(1)
    assert len(report.detailed().details.listings) == len(names)


@pytest.mark.parametrize(
    "keys",
    [{"gemm.dataflow": "systolic"}, pytest.param({"gemm.sparsity": "2:4"}, marks=pytest.mark.full)],
)
def test_the_other_arrays_decode_four_bit_weights_with_the_same_bits(keys, folder_of):
    usual, other = (
        tw.language_model(folder_of("llama"), config, weights="int4", context=32)
        for config in (tw.Config(), tw.Config().override(keys))
    )
    np.testing.assert_array_equal(other.logits([3, 1, 4]), usual.logits([3, 1, 4]))
    step = other.generate("Hello", 2).decode
    assert {op for x in step.layers if x.device == "host" for op in x.ops} == {"gather"}
