"""Each architecture, as the float graph of one step. Weights are named as in its checkpoints."""

from collections.abc import Callable

from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.language.decoder import Decoder
from tilewright.compiler.language.settings import Settings


def _llama(net: Decoder, biased: tuple[str, ...] | None = None) -> Value:
    own = net.settings
    if biased is None:
        biased = ("q", "k", "v", "o") * own.attention_bias + ("gate", "up", "down") * own.mlp_bias

    def project(part: str, name: str, x: Value, width: int) -> Value:
        return net.dense(f"{part}.{name}_proj", x, width, bias=name in biased)

    x = net.embedding("embed_tokens", net.tokens, own.vocabulary)
    for layer in net.layers("layers"):
        attention, mlp = f"{layer}.self_attn", f"{layer}.mlp"
        y = net.norm(f"{layer}.input_layernorm", x, centred=False)
        q = project(attention, "q", y, own.heads * own.head_width)
        k, v = (project(attention, each, y, own.cached_heads * own.head_width) for each in "kv")
        y = net.attention(attention, q, k, v, own.head_width**-0.5, rotary=True)
        x, y = net.still_needed(x, y)
        x = net.add(f"{attention}/add", x, project(attention, "o", y, own.width))

        y = net.norm(f"{layer}.post_attention_layernorm", x, centred=False)
        gate = net.activation(f"{mlp}/activation", project(mlp, "gate", y, own.hidden_width))
        y = net.multiply(f"{mlp}/gated", gate, project(mlp, "up", y, own.hidden_width))
        x = net.add(f"{mlp}/add", x, project(mlp, "down", y, own.width))
    table = "embed_tokens" if own.tie_word_embeddings else "lm_head"
    return net.head(table, net.norm("norm", x, centred=False))


def _qwen2(net: Decoder) -> Value:
    return _llama(net, biased=("q", "k", "v"))


def _gpt2(net: Decoder) -> Value:
    own = net.settings

    def project(name: str, x: Value, width: int, part: str = "") -> Value:
        third = ("qkv".index(part), 3) if part else (0, 1)
        return net.dense(name, x, width, bias=True, transposed=True, share=third, part=part)

    x = net.embedding("wte", net.tokens, own.vocabulary)
    x = net.add("wpe/add", x, net.embedding("wpe", net.positions, own.longest))
    for number, layer in enumerate(net.layers("h"), start=1):
        y = net.norm(f"{layer}.ln_1", x, centred=True)
        q, k, v = (project(f"{layer}.attn.c_attn", y, own.width, part) for part in "qkv")
        scale = own.head_width**-0.5 if own.scale_attn_weights else 1
        scale /= number if own.scale_attn_by_inverse_layer_idx else 1
        y = net.attention(f"{layer}.attn", q, k, v, scale, rotary=False)
        x, y = net.still_needed(x, y)
        x = net.add(f"{layer}.attn/add", x, project(f"{layer}.attn.c_proj", y, own.width))

        y = net.norm(f"{layer}.ln_2", x, centred=True)
        y = project(f"{layer}.mlp.c_fc", y, own.hidden_width)
        y = net.activation(f"{layer}.mlp/activation", y)
        x = net.add(f"{layer}.mlp/add", x, project(f"{layer}.mlp.c_proj", y, own.width))
    table = "lm_head" if own.tie_word_embeddings is False else "wte"
    return net.head(table, net.norm("ln_f", x, centred=True))


ARCHITECTURES: dict[str, Callable[[Decoder], Value]] = {
    "gpt2": _gpt2,
    "llama": _llama,
    "qwen2": _qwen2,
}
"""By `model_type`. Each gives the logits."""


def step_graph(name: str, settings: Settings, tokens: int, cache: int) -> Graph:
    """A run takes so many tokens, and attends to a cache that holds so many, these included."""
    net = Decoder(name, settings, tokens, cache)
    return net.finish(ARCHITECTURES[settings.model_type](net))
