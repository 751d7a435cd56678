"""`tilewright generate`, and what it refuses."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.errors import LocalEntryNotFoundError

import tilewright as tw
from support.language_models import saved_model
from tilewright.language import quantization
from tilewright.language.sampling import Sampler

SHORT = "--prompt", "Hi", "--tokens", 3, "--context", 16


def test_it_streams_the_text_and_writes_both_reports(cli, folder_of, tmp_path):
    files = "--json", tmp_path / "out.json", "--html", tmp_path / "out.html"
    status, printed, _ = cli("generate", folder_of("llama"), *SHORT, *files)
    keys = json.loads((tmp_path / "out.json").read_text())
    assert status == 0 and printed.startswith("Hi") and "tokens/s" in printed
    assert len(keys["token_ids"]) == 3
    assert keys["seconds_to_first_token"] == keys["prefill"]["end_to_end_seconds"]
    assert keys["tokens_per_second"] == 1 / keys["decode"]["end_to_end_seconds"]
    assert "position 3," in " ".join(tw.Report.model_validate(keys["decode"]).notes)
    assert "layers.*.mlp.down_proj" in (tmp_path / "out.html").read_text()


def test_pieces_add_up_to_the_text_and_the_end_token_stops_it(folder_of, tmp_path):
    pieces, options = [], {"temperature": 2, "seed": 3}
    first = tw.language_model(folder_of("llama"), context=32).generate(
        "é", 20, on_text=pieces.append, **options
    )
    assert "".join(pieces) == first.text and len(pieces) > 3 and first.stopped_by == "tokens"
    folder, end = shutil.copytree(folder_of("llama"), tmp_path / "m"), first.token_ids[2]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [299, end]}))
    second = tw.language_model(folder, context=32).generate("é", 20, **options)
    assert (second.token_ids, second.stopped_by) == (first.token_ids[:3], "end")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((None, None, None), [0, 1, 0, 0]),
        ((1, None, None), [0.15, 0.5, 0.05, 0.3]),
        ((0.5, None, None), np.array([0.0225, 0.25, 0.0025, 0.09]) / 0.365),
        ((None, 2, None), [0, 0.625, 0, 0.375]),
        ((None, None, 0.9), np.array([0.15, 0.5, 0, 0.3]) / 0.95),
        ((1e-30, 3, 0.1), [0, 1, 0, 0]),
    ],
)
def test_sampling_follows_the_probabilities(options, expected):
    sampler, logits = Sampler(*options, seed=0), np.log([0.15, 0.5, 0.05, 0.3])
    shares = np.bincount([sampler.choose(logits) for _ in range(3000)], minlength=4) / 3000
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert ((shares == 0) == (np.array(expected) == 0)).all()


def test_weights_are_quantised_once_for_each_text(monkeypatch, tmp_path):
    def logits(text=None):
        if text:
            (tmp_path / "own.txt").write_bytes(text)
        calibrate = tmp_path / "own.txt" if text else None
        return tw.language_model(folder, context=4, calibrate=calibrate).logits([1])

    folder, runs, real = saved_model("gpt2", tmp_path / "m", n_layer=1), [], quantization.calibrate
    monkeypatch.setattr(quantization, "calibrate", lambda *given: runs.append(1) or real(*given))
    plain, own = logits(), logits(b"0101\n" * 200)
    assert not np.array_equal(plain, own)
    np.testing.assert_array_equal(logits(), plain)
    np.testing.assert_array_equal(logits(b"\xef\xbb\xbf" + b"0101\r\n" * 200), own)
    assert len(runs) == 2


def test_shards_are_read_as_one_file_is(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("qwen2"), tmp_path / "m")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    shards = {name: f"part-{len(name) % 2}.safetensors" for name in tensors}
    for shard in set(shards.values()):
        safetensors.numpy.save_file(
            {n: t for n, t in tensors.items() if shards[n] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "model.safetensors").unlink()
    one, other = (
        tw.language_model(each, context=4).logits([5]) for each in (folder, folder_of("qwen2"))
    )
    np.testing.assert_array_equal(one, other)


def setting(**changes):
    def change(folder):
        keys = json.loads((folder / "config.json").read_text()) | changes
        (folder / "config.json").write_text(
            json.dumps({k: v for k, v in keys.items() if v != "gone"})
        )

    return change


def replacing(name, data):
    return lambda folder: (folder / name).write_bytes(data) if data else (folder / name).unlink()


def assert_refused(outcome, cause):
    status, printed, error = outcome
    assert (status, printed) == (2, "") and error.count("error:") == 1
    assert cause in " ".join(error.split())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (setting(model_type="t5"), "architecture 't5'; the architectures are gpt2, llama, qwen2"),
        (setting(hidden_size="gone"), "config.json: it lacks 'hidden_size'"),
        (setting(hidden_act="relu"), "hidden_act = 'relu' is not supported"),
        (setting(rope_scaling={"type": "yarn"}), "rope_scaling.type = 'yarn' is not supported"),
        (setting(use_sliding_window=True), "use_sliding_window = True is not supported"),
        (setting(num_key_value_heads=3), "its heads do not divide"),
        (setting(intermediate_size=128), "which does not suit the sizes in config.json"),
        (setting(num_hidden_layers=3), "has no tensor 'layers.2."),
        (replacing("config.json", None), "has no config.json"),
        (replacing("config.json", b"{"), "config.json is not JSON"),
        (replacing("tokenizer.json", None), "has no tokenizer.json"),
        (replacing("tokenizer.json", b"[]"), "tokenizer.json is damaged"),
        (replacing("model.safetensors", None), "pytorch_model.bin, are never opened"),
        (replacing("model.safetensors", b"cut short"), "model.safetensors is damaged"),
        (replacing("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n"), "LFS"),
    ],
)
def test_a_damaged_or_unknown_model_is_refused(damage, cause, cli, folder_of, tmp_path):
    damage(shutil.copytree(folder_of("llama"), tmp_path / "m"))
    assert_refused(cli("generate", tmp_path / "m", *SHORT), cause)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            ["--prompt", "x" * 17],
            "17 tokens and the context holds 16; shorten it, or raise --context",
        ),
        (["--prompt", ""], "the prompt is empty"),
        (["--context", 321], "the context must be from 1 to 320"),
        (["--tokens", 0], "tokens must be a whole number of at least 1"),
        (["--weights", "int2"], "the weights may be int8 or int4"),
        (["--device", "opencl"], "runs on sim, rtl, host"),
        (["--temperature", -1], "the temperature must be 0 or more"),
        (["--top-k", 0], "top-k must be"),
        (["--top-p", 1.5], "top-p must be above 0 and at most 1"),
        (["--calibrate", "missing.txt"], "missing.txt"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(flags, cause, cli, folder_of, monkeypatch):
    monkeypatch.delattr(quantization, "quantized")
    assert_refused(cli("generate", folder_of("llama"), *SHORT, *flags), cause)


def test_no_network_gets_one_message(cli, monkeypatch):
    def unreachable(*_):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    assert_refused(cli("generate", "some/model", *SHORT), "the hub cannot be reached")
