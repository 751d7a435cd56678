"""tilewright tune"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import console, plain, progress_bar, resumable
from tilewright.cli.options import Compiling, Device, Hardware, Model, with_option_groups

if TYPE_CHECKING:
    from tilewright.compiler.search.models import Gain


@with_option_groups
def tune(
    model: Model,
    hardware: Hardware,
    compiling: Compiling,
    device: Device = None,
    trials: Annotated[
        int, Option("--trials", metavar="N", help="Candidates in all, with those that --db has.")
    ] = 200,
    max_trials_per_task: Annotated[
        int | None,
        Option("--max-trials-per-task", metavar="N", help="The most for any one kind of layer."),
    ] = None,
    seed: Annotated[int, Option("--seed", metavar="N", help="Seeds the host's search.")] = 0,
) -> None:
    """Search for faster schedules. They go in --db, which the other commands then take."""
    if compiling.db is None:
        raise TilewrightError("tune needs --db FILE, to keep its records in")
    from tilewright.tuners import models

    with resumable("records"), progress_bar() as progress:
        gains = models.tune(
            model, hardware.load(model), db=compiling.db, trials=trials, seed=seed,
            max_trials_per_task=max_trials_per_task, device=device, progress=progress,
            **compiling.keywords(),
        )  # fmt: skip
    if gains:
        _print_gains(gains)
        print(f"Apply the records with --db {plain(str(compiling.db))}.")
    else:
        print("No layer is large enough to tune.")


def _print_gains(gains: list["Gain"]) -> None:
    from rich.table import Column, Table

    figures = (Column(h, justify="right") for h in ("Layers", "Trials", "Before", "After", "Saved"))
    table = Table(Column("Task", overflow="fold"), *figures, box=None, pad_edge=False)
    for gain in gains:
        costs = (
            f"{cost:,.0f} cycles" if gain.unit == "cycles" else f"{cost * 1e6:,.1f} µs"
            for cost in (gain.before, gain.after)
        )
        saved = f"{1 - gain.after / gain.before:.1%}"
        table.add_row(plain(gain.name), str(gain.layers), str(gain.trials), *costs, saved)
    console().print(table)
