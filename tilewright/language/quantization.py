"""Quantising a checkpoint, once: the result is kept in the cache folder."""

import contextlib
import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from tilewright.accel.cache import Cache
from tilewright.compiler import language
from tilewright.compiler.language.architectures import step_graph
from tilewright.compiler.language.calibration import calibrate
from tilewright.compiler.language.numbers import Numbers
from tilewright.compiler.target import Progress
from tilewright.language.checkpoint import Checkpoint

_FOLDER = Path(language.__file__).parent
_CACHE_BYTES = 4 << 30
_TEXT_TOKENS = 256
_MOST_OWN_TEXTS, _MOST_BUILT_IN_TEXTS = 24, 8
_MOST_CHARACTERS_A_TOKEN = 16
"""No more of a long text is tokenised than could be used."""


def quantized(
    checkpoint: Checkpoint, weights: str, own_text: str, progress: Progress | None
) -> Numbers:
    """From the built-in text, and the start of the user's own."""
    built_in = (_FOLDER / "calibration.txt").read_text("utf-8")
    texts = _texts(checkpoint, built_in, _MOST_BUILT_IN_TEXTS)
    texts = np.concatenate([texts, _texts(checkpoint, own_text, _MOST_OWN_TEXTS)])
    code = [path.read_bytes() for path in sorted(_FOLDER.glob("*.py"))]
    facts = [checkpoint.digest().encode(), weights.encode(), texts.tobytes(), *code]
    key, cache = (
        hashlib.sha256(b"".join(facts)).hexdigest()[:32],
        Cache.named("weights", _CACHE_BYTES),
    )
    if path := cache.find(key, ".safetensors"):
        with contextlib.suppress(OSError):  # Another process may have made way for its own.
            return dict(safetensors.numpy.load_file(path))
    graph = step_graph(checkpoint.name, checkpoint.settings, texts.shape[1], texts.shape[1])
    numbers = calibrate(graph, checkpoint.read, texts, weights, progress)
    numbers = {name: np.array(array, order="C", copy=None) for name, array in numbers.items()}
    with contextlib.suppress(OSError):
        cache.store(key, ".safetensors", safetensors.numpy.save(numbers))
    return numbers


def _texts(checkpoint: Checkpoint, text: str, most: int) -> NDArray[np.int32]:
    """Rows of tokens, which each open as a prompt does. The last is filled up from the start."""
    tokenizer, settings = checkpoint.tokenizer, checkpoint.settings
    length = min(_TEXT_TOKENS, settings.longest)
    opening = tokenizer.encode("").ids[: length // 2]
    text = text[: most * length * _MOST_CHARACTERS_A_TOKEN]
    tokens = np.array(tokenizer.encode(text, add_special_tokens=False).ids, np.int32)
    count = min(-(-len(tokens) // (length - len(opening))), most)
    rows = np.resize(tokens, (count, length - len(opening)))
    texts = np.hstack([np.tile(np.array(opening, np.int32), (count, 1)), rows])
    return np.asarray(np.minimum(texts, settings.vocabulary - 1), np.int32)
