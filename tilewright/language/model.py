"""A language model, compiled for one accelerator."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError, install_command
from tilewright.accel.timing import ceil_div
from tilewright.collector import collecting_rarely
from tilewright.compiler.checks import check_count, checked
from tilewright.compiler.language.architectures import step_graph
from tilewright.compiler.language.integers import in_integers
from tilewright.compiler.language.numbers import WEIGHT_TYPES, Numbers
from tilewright.compiler.target import Progress
from tilewright.files import PathLike, read_bytes
from tilewright.language.generation import Generation
from tilewright.language.sampling import Sampler
from tilewright.language.steps import Steps
from tilewright.modules.compilation import compile, load_config
from tilewright.modules.module import Module

if TYPE_CHECKING:
    from tilewright.language.checkpoint import Checkpoint

DEVICES = ("sim", "rtl", "host")
DEFAULT_TOKENS = 32
_DEFAULT_CONTEXT = 2048
_LEAST_CACHE = 256
"""A decode step reads all of its program's cache. Longer ones double, up to the context."""
_PREFILL_TOKENS, _PREFILL_MULTIPLE = 64, 16
"""What a run of the prefill takes at most, and what its count of tokens is a multiple of."""
_PACKAGES = ("huggingface_hub", "safetensors", "tokenizers")
_MOST_CALIBRATION_BYTES = 64 << 20


@checked
def language_model(
    model: PathLike,
    config: Config | PathLike | None = None,
    *,
    weights: str = "int8",
    context: int | None = None,
    device: str = "sim",
    calibrate: PathLike | None = None,
    progress: Progress | None = None,
) -> LanguageModel:
    """A model by its Hugging Face name, or from a folder in that layout.

    `weights` is "int8" or "int4". `context` is the most tokens that it may hold, its own included.
    `calibrate` is a UTF-8 text file, which quantising reads as well as its built-in text.
    """
    if weights not in WEIGHT_TYPES:
        raise TilewrightError(f"the weights may be {' or '.join(WEIGHT_TYPES)}, not '{weights}'")
    if device not in DEVICES:
        raise TilewrightError(f"a language model runs on {', '.join(DEVICES)}, not '{device}'")
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise TilewrightError(f"language models need an extra. Run: {install_command('llm')}")
    from tilewright.language.checkpoint import Checkpoint

    config, own_text = load_config(config), "" if calibrate is None else _text_of(calibrate)
    checkpoint = Checkpoint(model)
    longest = checkpoint.settings.most_context
    context = min(_DEFAULT_CONTEXT, longest) if context is None else context
    if not 1 <= context <= longest:
        raise TilewrightError(f"the context must be from 1 to {longest}, not {context}")
    return LanguageModel(checkpoint, config, weights, context, device, own_text, progress)


def _text_of(path: PathLike) -> str:
    data = read_bytes(path, _MOST_CALIBRATION_BYTES + 1)
    if len(data) > _MOST_CALIBRATION_BYTES:
        raise TilewrightError(f"{os.fspath(path)} is over 64 MiB; only its first pages are needed")
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or not text.strip():
        raise TilewrightError(f"{os.fspath(path)} holds no UTF-8 text; save it as that")
    return text


class LanguageModel:
    """Get one from `language_model`. It is quantised and compiled when it first runs, so that a
    mistake in a request shows at once."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        config: Config,
        weights: str,
        context: int,
        device: str,
        own_text: str,
        progress: Progress | None,
    ) -> None:
        self.config, self.context, self._checkpoint = config, context, checkpoint
        self._weights, self._device, self._own_text = weights, device, own_text
        self._progress = progress
        self._numbers: Numbers | None = None
        self._modules: dict[tuple[int, int], Module] = {}

    @checked
    def generate(
        self,
        prompt: str,
        tokens: int = DEFAULT_TOKENS,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        on_text: Callable[[str], None] | None = None,
    ) -> Generation:
        """Carry a prompt on by up to so many tokens. It is greedy unless a temperature, `top_k` or
        `top_p` is given. `on_text` gets each piece of the new text as it is made."""
        check_count("tokens", tokens, least=1)
        sampler, ends = Sampler(temperature, top_k, top_p, seed), self._checkpoint.end_tokens
        given = self._checked_tokens(self._encoded(prompt), "the prompt")
        count = min(tokens, self.context - len(given) + 1)
        prefill, chunks = self._prefill(given)
        decoders = self._decoders(range(len(given), len(given) + count - 1))
        stream = _Stream(self._checkpoint, given, on_text)
        with Steps(self.config, self._device) as steps:
            samples = []
            for chunk in chunks:
                samples.append(steps.sample(prefill, chunk))
                logits = steps.run(prefill, samples[-1])
            new = [stream.add(sampler.choose(logits))]
            step = None
            while len(new) < count and new[-1] not in ends:
                decoder = decoders[len(new) - 1]
                step = steps.sample(decoder, new[-1:])
                new.append(stream.add(sampler.choose(steps.run(decoder, step))))
            if step is None:
                steps.position = min(steps.position, self.context - 1)
                (decoder,) = self._decoders([steps.position])
                step = steps.sample(decoder, new)
            text, reports = (
                stream.finish(),
                (steps.report(prefill, samples), steps.report(decoder, [step])),
            )
        reason: Literal["tokens", "end", "context"] = "tokens" if len(new) == tokens else "context"
        reason = "end" if new[-1] in ends else reason
        return Generation(text, new, reason, *reports)

    def logits(self, token_ids: ArrayLike) -> NDArray[np.float32]:
        """For the token after each of these, as [tokens, vocabulary], from decode steps."""
        given = self._checked_tokens(token_ids, "token_ids")
        logits = np.empty((len(given), self._checkpoint.settings.vocabulary), np.float32)
        with Steps(self.config, self._device) as steps:
            for position, decoder in enumerate(self._decoders(range(len(given)))):
                logits[position] = steps.run(decoder, steps.sample(decoder, [given[position]]))
        return logits

    def _encoded(self, prompt: str) -> list[int]:
        try:
            return list(self._checkpoint.tokenizer.encode(prompt).ids)
        except Exception as error:  # The library raises nothing more particular.
            raise TilewrightError(f"the prompt cannot be tokenised: {error}") from None

    def _checked_tokens(self, token_ids: ArrayLike, what: str) -> list[int]:
        tokens, vocabulary = np.asarray(token_ids), self._checkpoint.settings.vocabulary
        if not tokens.size:
            raise TilewrightError(f"{what} is empty; the model needs a token to start from")
        is_known = tokens.dtype.kind in "iu" and 0 <= tokens.min() <= tokens.max() < vocabulary
        if tokens.ndim != 1 or not is_known:
            raise TilewrightError(f"{what} must be one row of tokens from 0 to {vocabulary - 1}")
        if len(tokens) > self.context:
            longest = self._checkpoint.settings.most_context
            way_out = f", or raise --context, up to {longest}" * (len(tokens) <= longest)
            raise TilewrightError(
                f"{what} has {len(tokens)} tokens and the context holds {self.context}; "
                f"shorten it{way_out}"
            )
        return list(map(int, tokens))

    def _prefill(self, prompt: list[int]) -> tuple[Module, list[list[int]]]:
        """Its program, and the tokens of each run."""
        even = ceil_div(len(prompt), ceil_div(len(prompt), _PREFILL_TOKENS))
        count = ceil_div(even, _PREFILL_MULTIPLE) * _PREFILL_MULTIPLE
        chunks = [prompt[start : start + count] for start in range(0, len(prompt), count)]
        return self._module(count, count * len(chunks)), chunks

    def _decoders(self, positions: Sequence[int]) -> list[Module]:
        """The program for each, all compiled before any of them runs."""
        caches = (_LEAST_CACHE << (each // _LEAST_CACHE).bit_length() for each in positions)
        return [self._module(1, min(cache, self.context)) for cache in caches]

    @collecting_rarely()
    def _module(self, tokens: int, cache: int) -> Module:
        from tilewright.language.quantization import quantized

        own = self._checkpoint
        if self._numbers is None:
            self._numbers = quantized(own, self._weights, self._own_text, self._progress)
        if (tokens, cache) not in self._modules:
            graph = in_integers(step_graph(own.name, own.settings, tokens, cache), self._numbers)
            module = compile(graph, self.config, device=self._device, progress=self._progress)
            self._modules[tokens, cache] = module
        return self._modules[tokens, cache]


class _Stream:
    """A token's text may depend on those before it, and a character may take several tokens."""

    def __init__(
        self, checkpoint: Checkpoint, prompt: list[int], on_text: Callable[[str], None] | None
    ) -> None:
        self._decode, self._tokens, self._on_text = checkpoint.tokenizer.decode, [*prompt], on_text
        self._start = self._shown = len(self._decode(prompt))

    def add(self, token: int) -> int:
        self._tokens.append(token)
        self._show(self._decode(self._tokens).rstrip("\N{REPLACEMENT CHARACTER}"))
        return token

    def finish(self) -> str:
        self._show(text := self._decode(self._tokens))
        return str(text[self._start :])

    def _show(self, text: str) -> None:
        if self._on_text and len(text) > self._shown:
            self._on_text(text[self._shown :])
        self._shown = max(self._shown, len(text))
