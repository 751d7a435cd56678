"""Simulating SmolLM2 beside running it in PyTorch, on one thread."""

import itertools
import statistics
import sys
import time
from pathlib import Path

import torch
import transformers
from threadpoolctl import threadpool_limits

import tilewright as tw
from benchmarks.processes import measure
from benchmarks.tables import markdown

MODEL, PROMPT, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", "Once upon a time", 24
_MOST_RATIO, _MOST_MIB = 30, 2048


def table() -> str:
    rows = []
    for weights in ("int8", "int4"):
        command = (
            Path(sys.executable).with_name("tilewright"),
            "generate",
            MODEL,
            "--prompt",
            PROMPT,
        )
        whole = measure(*command, "--tokens", str(TOKENS), "--weights", weights)
        with threadpool_limits(1):
            own, peer = _simulated_token_seconds(weights), _float_token_seconds()
        peak_mib = whole.peak_bytes >> 20
        is_met = own <= _MOST_RATIO * peer and peak_mib < _MOST_MIB
        times = f"{own * 1e3:,.0f}", f"{peer * 1e3:,.0f}", f"{own / peer:.1f}"
        rows.append(
            [weights, *times, f"{whole.seconds:.0f}", peak_mib, "met" if is_met else "missed"]
        )
    headings = (
        *("Weights", "A token, ms", "PyTorch, ms", "Time ÷ PyTorch's", "The command, s"),
        *("Its peak, MiB", f"≤ {_MOST_RATIO}, < 2 GiB"),
    )
    return markdown(headings, rows)


def _simulated_token_seconds(weights: str) -> float:
    times: list[float] = []
    model = tw.language_model(MODEL, weights=weights)
    model.generate(PROMPT, TOKENS, on_text=lambda _: times.append(time.perf_counter()))
    return _median_gap(times)


def _float_token_seconds() -> float:
    torch.set_num_threads(1)
    network = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(
        PROMPT, return_tensors="pt"
    ).input_ids
    times, cache = [], None
    with torch.no_grad():
        for _ in range(TOKENS):
            result = network(tokens, cache=cache, use_cache=True)
            tokens, cache = result.logits[:, -1:].argmax(-1), result.cache
            times.append(time.perf_counter())
    return _median_gap(times)


def _median_gap(times: list[float]) -> float:
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times))
