"""Decoders with the shapes of published ones and seeded weights, for sizing hardware."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.language.architectures import step_graph
from tilewright.compiler.language.integers import in_integers
from tilewright.compiler.language.numbers import Numbers, is_stored, weight_bits
from tilewright.compiler.language.rounding import group_size
from tilewright.compiler.language.settings import Settings
from tilewright.compiler.ops.decoder import UpdateRows
from tilewright.compiler.ops.movement import Gather

_KEYS = (
    *("model_type", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "max_position_embeddings"),
)
DECODERS = {
    "smollm2-135m": ("llama", 49152, 576, 1536, 30, 9, 3, 8192),
    "smollm2-360m": ("llama", 49152, 960, 2560, 32, 15, 5, 8192),
    "qwen2.5-0.5b": ("qwen2", 151936, 896, 4864, 24, 14, 2, 32768),
    "llama3.2-1b": ("llama", 128256, 2048, 8192, 16, 32, 8, 131072),
    "gpt2": ("gpt2", 50257, 768, 3072, 12, 12, 12, 1024),
}

_CONTEXT = 256
_PEAK = 64
"""Of every activation. Norms and the scales below keep them well within it."""
_NOTE = "The weights are seeded: the cycles are real, the results are not."


def decoder_workload(name: str) -> Graph:
    """A decode step, from a name such as decoder:smollm2-135m or decoder:gpt2:int4:1024."""
    found = re.fullmatch(r"decoder:([^:]*)(?::(int8|int4))?(?::([1-9]\d{0,8}))?", name.lower())
    if not found or found[1] not in DECODERS:
        raise TilewrightError(
            f"'{name}': give decoder:MODEL, then :int4 and :CONTEXT if wanted. The models are "
            f"{', '.join(DECODERS)}.{did_you_mean(found[1], DECODERS) if found else ''}"
        )
    settings = Settings.parse(dict(zip(_KEYS, DECODERS[found[1]], strict=True)))
    if (context := int(found[3] or _CONTEXT)) > settings.most_context:
        raise TilewrightError(f"'{name}': the context is {settings.most_context} at most")
    graph = step_graph(name, settings, 1, context)
    integers = in_integers(graph, _seeded_numbers(graph, found[2] or "int8"))
    return replace(integers, notes=(_NOTE, f"One token, with a cache of {context}."))


def _seeded_numbers(graph: Graph, weights: str) -> Numbers:
    random, layers, numbers = np.random.default_rng(0), weight_bits(graph, weights), Numbers()

    def matrix(shape: tuple[int, ...], least: int, most: int, dtype: Any) -> NDArray[Any]:
        """Each row is the one before, moved along by one, so a matrix takes no room. Values are
        even over their whole range, so they pack no better than trained ones."""
        line = random.integers(least, most, sum(shape) - 1, dtype, endpoint=True)
        return sliding_window_view(line, shape[1])

    for node in graph.nodes:
        own: dict[str, Any] = {"peak": _PEAK}
        if node in layers:
            (channels, depth), most = node.inputs[1].shape, (1 << layers[node] - 1) - 1
            own["gains"] = np.full(depth, np.iinfo(np.int16).max, np.int16)
            own["weights"] = matrix((channels, depth), -most, most, np.int8)
            own["scales"] = random.uniform(0.5, 1, channels) / np.iinfo(np.int8).max / depth**0.5
            if layers[node] == 4:
                own["groups"] = matrix((channels, depth // group_size(depth)), 8, 16, np.int8)
            if node.inputs[2:]:
                own["bias"] = random.uniform(-1, 1, channels)
        elif isinstance(node.op, Gather) and is_stored(node.inputs[0]):
            most = np.iinfo(np.int16).max
            own |= {"table": matrix(node.inputs[0].shape, -most, most, np.int16), "step": 1 / most}
        elif isinstance(node.op, UpdateRows):
            heads, _, _, width = node.output.shape
            own["peaks"] = random.uniform(2, 4, (heads, 1, 1, width))
        numbers |= {f"{node.name}:{role}": np.asarray(array) for role, array in own.items()}
    return numbers
