"""Small seeded language models, saved as the hub has them. `transformers` is their oracle."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, LONGEST = 300, 64, 96, 2, 4, 320
_LLAMA = {
    "vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": HIDDEN,
    "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": 2,
    "max_position_embeddings": LONGEST, "rms_norm_eps": 1e-5, "rope_theta": 500.0,
    "hidden_act": "silu",
}  # fmt: skip
SETTINGS = {
    "llama": _LLAMA | {"tie_word_embeddings": False},
    "qwen2": _LLAMA | {"tie_word_embeddings": True, "num_key_value_heads": 1},
    "gpt2": {
        "vocab_size": VOCABULARY, "n_embd": WIDTH, "n_inner": HIDDEN, "n_layer": LAYERS,
        "n_head": HEADS, "n_positions": LONGEST, "activation_function": "gelu_new",
    },
}  # fmt: skip


def _llama_shapes(kind, keys):
    head = keys.get("head_dim", WIDTH // HEADS)
    queries, cached = HEADS * head, keys["num_key_value_heads"] * head
    attention = {
        "q": (queries, WIDTH),
        "k": (cached, WIDTH),
        "v": (cached, WIDTH),
        "o": (WIDTH, queries),
    }
    mlp = {"gate": (HIDDEN, WIDTH), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}
    biased = "qkv" if kind == "qwen2" else "qkvo" if keys.get("attention_bias") else ""
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    shapes |= {} if keys["tie_word_embeddings"] else {"lm_head.weight": (VOCABULARY, WIDTH)}
    for layer in (f"model.layers.{n}" for n in range(keys["num_hidden_layers"])):
        shapes |= {f"{layer}.{n}_layernorm.weight": (WIDTH,) for n in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{n}_proj.weight": s for n, s in attention.items()}
        shapes |= {f"{layer}.self_attn.{n}_proj.bias": attention[n][:1] for n in biased}
        shapes |= {f"{layer}.mlp.{n}_proj.weight": shape for n, shape in mlp.items()}
    return shapes


def _gpt2_shapes(keys):
    parts = {"ln_f": (WIDTH,)}
    for layer in (f"h.{n}" for n in range(keys["n_layer"])):
        parts |= {f"{layer}.ln_1": (WIDTH,), f"{layer}.ln_2": (WIDTH,)}
        parts |= {
            f"{layer}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"{layer}.attn.c_proj": (WIDTH, WIDTH),
        }
        parts |= {f"{layer}.mlp.c_fc": (WIDTH, HIDDEN), f"{layer}.mlp.c_proj": (HIDDEN, WIDTH)}
    shapes = {f"transformer.{name}.weight": shape for name, shape in parts.items()}
    shapes |= {f"transformer.{name}.bias": shape[-1:] for name, shape in parts.items()}
    tables = {"wte": VOCABULARY, "wpe": LONGEST}
    return shapes | {f"transformer.{name}.weight": (n, WIDTH) for name, n in tables.items()}


def saved_model(kind, folder, dtype=np.float32, **changes):
    """Its tokens are bytes."""
    keys = (
        {"model_type": kind, "bos_token_id": None, "eos_token_id": None} | SETTINGS[kind] | changes
    )
    shapes, random = (
        _gpt2_shapes(keys) if kind == "gpt2" else _llama_shapes(kind, keys),
        np.random.default_rng(0),
    )
    tensors = {}
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        tensors[name] = (is_gain + random.standard_normal(shape) / 7).astype(dtype)
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(keys))
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def encoded(folder, text):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def float_logits(model, token_ids):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    transformers = pytest.importorskip("transformers", reason="needs transformers as the oracle")
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        return network.eval()(torch.tensor([token_ids])).logits[0].numpy()
