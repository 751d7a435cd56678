"""Published models, from the hub."""

import pydoc_data.topics

import numpy as np
import pytest

import tilewright as tw
from support.language_models import float_logits
from tilewright.hardware.verification import verify
from tilewright.language.checkpoint import Checkpoint

pytestmark = pytest.mark.full

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
UNSEEN = pydoc_data.topics.topics["objects"]
"""A page of Python's manual."""


def tokenizer_of(name):
    try:
        return Checkpoint(name).tokenizer
    except tw.TilewrightError as error:
        pytest.skip(str(error))


def perplexity(logits, tokens):
    shifted = logits[:-1] - logits[:-1].max(axis=1, keepdims=True)
    chosen = shifted[np.arange(len(shifted)), tokens[1:]]
    return np.exp((np.log(np.exp(shifted).sum(axis=1)) - chosen).mean())


@pytest.mark.parametrize(
    ("name", "weights", "least_agreement", "most_rise"),
    [
        (SMOLLM2, "int8", 0.92, 0.03),
        (SMOLLM2, "int4", 0.75, 0.25),
        ("distilbert/distilgpt2", "int8", 0.90, 0.03),
    ],
)
def test_it_agrees_with_the_float_model(name, weights, least_agreement, most_rise):
    """On the host, whose bits are the simulator's and come sooner."""
    tokens = tokenizer_of(name).encode(UNSEEN).ids[:512]
    exact = float_logits(name, tokens)
    logits = tw.language_model(name, weights=weights, context=512, device="host").logits(tokens)
    agreement = (logits.argmax(axis=1) == exact.argmax(axis=1)).mean()
    rise = perplexity(logits, tokens) / perplexity(exact, tokens) - 1
    print(f"{name}, {weights}: {agreement:.1%} of top tokens agree; perplexity {rise:+.1%}")
    assert agreement >= least_agreement and abs(rise) <= most_rise


@pytest.mark.parametrize(("weights", "most_cycles"), [("int8", 18_500_000), ("int4", 12_500_000)])
def test_smollm2_meets_its_cycles(weights, most_cycles):
    tokenizer = tokenizer_of(SMOLLM2)
    prompt = tokenizer.decode(tokenizer.encode(UNSEEN).ids[:64])
    result = tw.language_model(SMOLLM2, weights=weights).generate(prompt, 66)
    print(f"{weights}: {result.prefill.total_cycles:,} and {result.decode.total_cycles:,} cycles")
    assert "positions 0 to 63," in result.prefill.notes[-1]
    assert "position 128," in result.decode.notes[-1]
    assert result.prefill.total_cycles <= 74_000_000
    assert result.decode.total_cycles <= most_cycles and result.decode.launches == 1


def test_a_step_of_smollm2_is_the_same_on_every_device():
    tokenizer_of(SMOLLM2)
    simulated, host = (tw.language_model(SMOLLM2, device=device) for device in ("sim", "host"))
    np.testing.assert_array_equal(simulated.logits([504, 3575]), host.logits([504, 3575]))
    (module,) = simulated._decoders([0])
    checked = verify(module, {"tokens": [504], "positions": [0]})
    assert checked.problems == [] and checked.total.error == 0
