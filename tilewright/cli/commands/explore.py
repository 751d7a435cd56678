"""tilewright explore"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import console, plain, progress_bar, resumable
from tilewright.cli.options import MODEL_HELP, Hardware, Loading, output_file, with_option_groups
from tilewright.files import check_outputs, make_folder, write_text

if TYPE_CHECKING:
    from tilewright.explore import Exploration, Point

_BEST = 3
_HOST_SHARE_WORTH_A_NOTE = 0.5
_SHOWN_REASONS = 5


@with_option_groups
def explore(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=MODEL_HELP)],
    space_file: Annotated[
        Path, Option("--space", metavar="FILE", help="A TOML file of values for each key.")
    ],
    study: Annotated[
        Path, Option("--study", metavar="DIR", help="Keeps the results; running again resumes.")
    ],
    hardware: Hardware,
    loading: Loading,
    rank: Annotated[
        str,
        Option("--rank", metavar="fpga|silicon", help="Rank by LUTs, or by mm2 and with leakage."),
    ] = "fpga",
    trials: Annotated[
        int | None,
        Option("--trials", metavar="N", help="Search with N designs, instead of trying them all."),
    ] = None,
    seed: Annotated[int | None, Option("--seed", metavar="N", help="The search's seed.")] = None,
    part: Annotated[
        str | None, Option("--part", metavar="PART", help="Only designs that fit, say, ecp5-85f.")
    ] = None,
    sram_kib: Annotated[
        int | None, Option("--sram-kib", metavar="N", help="Only designs with at most this SRAM.")
    ] = None,
    workers: Annotated[
        int | None,
        Option("--workers", metavar="N", help="Local processes; by default, one for each core."),
    ] = None,
    scheduler: Annotated[
        str | None, Option("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster.")
    ] = None,
    verify: Annotated[
        bool, Option("--verify", help="Check the best designs on the RTL, with every model.")
    ] = False,
    best: Annotated[
        int | None, Option("--best", metavar="N", help=f"How many --verify checks: {_BEST}.")
    ] = None,
    json_file: Annotated[Path | None, output_file("--json", "Write every point as JSON.")] = None,
    csv_file: Annotated[Path | None, output_file("--csv", "Write every point as CSV.")] = None,
    html_file: Annotated[Path | None, output_file("--html", "Write an interactive plot.")] = None,
) -> None:
    """Find the designs that trade end-to-end time, area and energy best."""
    from tilewright.explore import Space, outputs, sweep
    from tilewright.explore.study import FILE_NAME

    space, config = Space.load(space_file).limited(part, sram_kib), hardware.load()
    if best is not None and best < 1:
        raise TilewrightError(f"--best must be at least 1, not {best}")
    if best is not None and not verify:
        raise TilewrightError("--best counts the designs that --verify checks; give that too")
    if seed is not None and trials is None:
        raise TilewrightError("--seed is for a search; give --trials too, or leave it out")
    if varied := sorted(space.values.keys() & map(str.lower, hardware.overrides)):
        raise TilewrightError(f"--set gives {varied[0]}, and {space_file} lists its values too")
    make_folder(study)
    inputs = (*models, space_file, study / FILE_NAME, hardware.config, *loading.files)
    check_outputs((json_file, csv_file, html_file), inputs)
    with resumable("points"), progress_bar() as progress:
        result = sweep.explore(
            models, space, study, config=config, rank=rank, trials=trials, seed=seed or 0,
            workers=workers, scheduler=scheduler, preload=loading.plugin or (), progress=progress,
            **loading.keywords(),
        )  # fmt: skip
    if json_file:
        write_text(json_file, result.model_dump_json(indent=2) + "\n")
    if csv_file:
        write_text(csv_file, outputs.to_csv(result))
    if html_file:
        from tilewright.explore.plot import to_html

        write_text(html_file, to_html(result, study))
    _print_summary(result, study)
    if verify and not _verify(result, best or _BEST, loading):
        raise Exit(1)


def _print_summary(result: "Exploration", study: Path) -> None:
    from tilewright.explore.outputs import design_file

    refused = [point for point in result.points if point.reason]
    if result.front:
        _print_front(result)
    print(
        f"Designs: {len(result.points):,} in all, {result.evaluated:,} evaluated in this run, "
        f"{len(refused):,} left out, {len(result.front):,} on the Pareto front."
    )
    by_reason: dict[str | None, list[int]] = {}
    for point in refused:
        by_reason.setdefault(point.reason, []).append(point.design)
    for reason, (first, *others) in list(by_reason.items())[:_SHOWN_REASONS]:
        alike = f" (and {len(others):,} more)" if others else ""
        print(plain(f"  design {first}{alike}: {reason}"))
    if len(by_reason) > _SHOWN_REASONS:
        print("  --json, --csv and --html give the other reasons.")
    if not result.front:
        raise TilewrightError("every design was left out. Widen the space or relax its limits.")
    _note_a_slow_host(min(result.front, key=lambda point: point.end_to_end_seconds or 0))
    example = design_file(study, result.best(1)[0])
    print(plain(f"Each has a file for --config. The most throughput for its area: {example}"))


def _note_a_slow_host(fastest: "Point") -> None:
    host_seconds = sum(cost.host_seconds_estimate for cost in fastest.models.values())
    share = host_seconds / (fastest.end_to_end_seconds or 1)
    if share > _HOST_SHARE_WORTH_A_NOTE:
        console().print(
            f"Host layers take {share:.0%} of the fastest design's time, and no array shortens "
            "them. `tilewright run` with its file says why they are there."
        )


def _print_front(result: "Exploration") -> None:
    from rich.table import Column, Table

    from tilewright.explore.outputs import mark_legend, marks
    from tilewright.report.units import joules_text, number_text, seconds_text

    keys = [key for key, values in result.space.items() if len(values) > 1]
    headings = (key.replace(".", "\n").replace("_", "\n") for key in keys)
    settings = [Column(heading, justify="right", overflow="fold") for heading in headings]
    on_silicon = result.rank == "silicon"
    names = ("mm2", "TOPS/W") if on_silicon else ("Area", "Energy")
    design, *figures = (
        Column(name, justify="right", no_wrap=True)
        for name in ("Design", "Time", "Cycles", *names, "")
    )
    table = Table(design, *settings, *figures, box=None, padding=(0, 1, 0, 0), pad_edge=False)
    for point in result.front:
        seconds, area, joules = point.costs(result.rank)
        chosen = (str(point.overrides[key]) for key in keys)
        times = seconds_text(seconds), f"{point.total_cycles:,}"
        if on_silicon:
            costs = number_text(area), number_text(point.tops_per_watt or 0)
        else:
            costs = f"{area:,}", joules_text(joules)
        table.add_row(str(point.design), *chosen, *times, *costs, marks(point, result.rank))
    console().print(table)
    for line in [*mark_legend(result), *[result.silicon_source] * on_silicon]:
        console().print(line)


def _verify(result: "Exploration", count: int, loading: Loading) -> bool:
    from tilewright.hardware.verification import verify
    from tilewright.modules.compilation import compile

    agree = True
    for point in result.best(count):
        for model in result.models:
            with progress_bar() as progress:
                module = compile(model, result.config(point), device="sim", **loading.keywords())
                check = verify(module, None, progress)
            verdict = "; ".join(check.problems) or "the bits agree"
            cycles = f"{check.total.rtl_cycles:,} cycles on the RTL ({check.total.error:+.2%})"
            print(plain(f"design {point.design}, {model}: {cycles}, {verdict}"))
            agree &= not check.problems
    return agree
