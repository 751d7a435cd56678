"""Measure Tilewright beside its peers and rewrite the tables of docs/benchmarks.md."""

import argparse
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from benchmarks import agreement, arrays, compile_time, cycles, dram, exploration, speed, units
from benchmarks.peers import Peers
from benchmarks.tables import ROOT, machine

PAGE = ROOT / "docs" / "benchmarks.md"


def sections(models: Path, peers: Peers) -> dict[str, Callable[[], str]]:
    return {
        "cycles": lambda: cycles.table(models, peers),
        "agreement": lambda: agreement.table(models),
        "units": lambda: units.table(models),
        "arrays": arrays.table,
        "scale-sim": lambda: arrays.scale_sim_table(peers),
        "engines": agreement.engines_table,
        "dram": dram.accuracy_table,
        "dram-compiler": lambda: dram.compiler_table(models),
        "start-up": lambda: speed.start_up_table(models, peers),
        "compile-time": lambda: compile_time.release_table(models),
        "width": compile_time.width_table,
        "throughput": lambda: speed.throughput_table(peers),
        "scaling": speed.scaling_table,
        "host": lambda: import_module("benchmarks.host").table(models),
        "ordering": lambda: import_module("benchmarks.ordering").table(),
        "language": lambda: import_module("benchmarks.language").table(),
        "tuning": lambda: import_module("benchmarks.tuning").table(models),
        "exploration": lambda: exploration.table(models, peers),
    }


def write_section(name: str, text: str) -> None:
    marked = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda found: f"{found[1]}{text}\n{found[2]}", PAGE.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--models", type=Path, required=True, help="holds NAME/model.tflite")
    parser.add_argument("--peers", type=Path, default=ROOT / ".peers", help="their environment")
    parser.add_argument("only", nargs="*", help="the tables to measure; by default, all")
    arguments = parser.parse_args()
    available = sections(arguments.models.absolute(), Peers(arguments.peers.absolute()))
    if unknown := set(arguments.only) - available.keys():
        parser.error(f"no table is called {min(unknown)}; the tables are {', '.join(available)}")
    if missing := [n for n in cycles.MLPERF_TINY if not (arguments.models / n).is_dir()]:
        parser.error(f"{arguments.models} has no {missing[0]}/model.tflite; see {PAGE.name}")
    for name in arguments.only or available:
        text = available[name]()
        print(f"{name}\n\n{text}\n", flush=True)
        write_section(name, text)
    write_section("machine", machine())


if __name__ == "__main__":
    main()
