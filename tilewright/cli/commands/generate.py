"""tilewright generate"""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tilewright.cli.console import console, plain, progress_bar
from tilewright.cli.options import Hardware, Plugins, output_file, with_option_groups
from tilewright.files import check_outputs, write_text

if TYPE_CHECKING:
    from tilewright.language.generation import Generation

_STOPS = {"context": "It stopped there because the context is full; raise --context for more."}


@with_option_groups
def generate(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A Hugging Face name, or a folder.", show_default=False),
    ],
    prompt: Annotated[str, Option("--prompt", metavar="TEXT", help="The text to carry on.")],
    hardware: Hardware,
    plugins: Plugins,
    tokens: Annotated[int, Option("--tokens", metavar="N", help="The most new tokens.")] = 32,
    weights: Annotated[str, Option("--weights", metavar="TYPE", help="int8 or int4.")] = "int8",
    context: Annotated[
        int | None,
        Option("--context", metavar="N", help="The most tokens in all; by default, up to 2048."),
    ] = None,
    device: Annotated[str, Option("--device", metavar="DEVICE", help="sim, rtl or host.")] = "sim",
    temperature: Annotated[
        float | None, Option("--temperature", metavar="T", help="Sample; 0 is greedy.")
    ] = None,
    top_k: Annotated[
        int | None, Option("--top-k", metavar="K", help="Sample among the K likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None,
        Option("--top-p", metavar="P", help="Sample among the likeliest that add up to P."),
    ] = None,
    seed: Annotated[int, Option("--seed", metavar="N", help="Seeds the sampling.")] = 0,
    calibrate: Annotated[
        Path | None, Option("--calibrate", metavar="FILE", help="Text of your own to quantise by.")
    ] = None,
    json: Annotated[Path | None, output_file("--json", "Write the text and both reports.")] = None,
    html: Annotated[Path | None, output_file("--html", "Write a decode step's report.")] = None,
) -> None:
    """Generate text with a language model, and show how fast the design would."""
    from tilewright.language.model import language_model

    check_outputs((json, html), (hardware.config, calibrate, *(plugins.plugin or ())))
    with contextlib.ExitStack() as bar:
        loaded = language_model(
            model, hardware.load(), weights=weights, context=context, device=device,
            calibrate=calibrate, progress=bar.enter_context(progress_bar()),
        )  # fmt: skip
        pending = [prompt]

        def show(text: str) -> None:
            bar.close()
            lines = "".join([*pending, text]).split("\n")
            print("\n".join(map(plain, lines)), end="", flush=True)
            pending.clear()

        result = loaded.generate(
            prompt, tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed,
            on_text=show,
        )  # fmt: skip
        show("\n\n")
    if json:
        write_text(json, result.to_json())
    if html:
        write_text(html, result.decode.to_html())
    _print_figures(result)


def _print_figures(result: "Generation") -> None:
    from tilewright.report.units import joules_text, seconds_text

    prefill, decode = result.prefill, result.decode
    shares = ", ".join(f"{kind} {share:.1%}" for kind, share in result.decode_shares.items())
    rows = {
        "First token": f"{seconds_text(result.seconds_to_first_token)}, "
        f"after {prefill.total_cycles:,} cycles",
        "Then": f"{result.tokens_per_second:,.2f} tokens/s, at {decode.total_cycles:,} cycles and "
        f"about {joules_text(result.joules_per_token_estimate)} a token",
        "A step": shares,
    }
    for label, text in rows.items():
        print(f"{label:13}{text}")
    for line in (decode.summary, *decode.notes, _STOPS.get(result.stopped_by)):
        if line:
            console().print(plain(line))
