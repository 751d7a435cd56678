"""Run random graphs on random machines against their framework; shrink and save each that fails.

The same command carries on where an earlier run stopped. The exit status is 1 if a case has failed,
or if the oracle ran fewer than half.
"""

import argparse
import math
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from campaign.cases import Case, rtl_case, simulator_case
from campaign.ledger import Ledger
from campaign.shrinking import shrunk
from campaign.worker import NO_ORACLE, Worker

_CASES_BETWEEN_LINES = 100


def parse(arguments):
    parser = argparse.ArgumentParser(
        "campaign", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--seed", type=int, default=0, help="all the cases follow from it")
    add("--graphs", type=int, default=10_000, help="how many in all")
    add("--rtl", type=int, default=500, help="how many of those also run on the RTL")
    add("--machines", type=int, default=25, help="the builds of the RTL that they share")
    add("--folder", type=Path, default=Path("build/campaign"), help="for results and failures")
    add("--part", default="1/1", help="I/N: one of N shares, for runs side by side")
    add("--minutes", type=float, default=math.inf, help="start no case after so long")
    add("--patience", type=int, default=1800, help="seconds after which a case counts as hung")
    add("--preload", type=Path, action="append", default=[], help="a Python file to run first")
    add("--retry", action="store_true", help="run the cases that failed again")
    add("--replay", type=Path, help="run one saved failure, and nothing else")
    options = parser.parse_args(arguments)
    if options.seed < 0 or options.machines < 1 or not 0 <= options.rtl <= options.graphs:
        parser.error("it takes a seed from 0 up, a machine, and --rtl from 0 to --graphs")
    part, _, parts = options.part.partition("/")
    if not (part.isdigit() and parts.isdigit() and 1 <= int(part) <= int(parts)):
        parser.error(f"--part takes I/N with I from 1 to N, not '{options.part}'")
    options.part, options.parts = int(part) - 1, int(parts)
    return options


def main(arguments=None):
    options = parse(arguments)
    with closing(Worker(options.patience, options.preload)) as worker:
        if options.replay:
            outcome = worker.outcome(Case.load(options.replay))
            print(f"{outcome.detail}{outcome.failure or 'It passes.'}")
            return int(bool(outcome.failure))
        ledger = Ledger(options.folder, {"seed": options.seed, "machines": options.machines})
        on_simulator = [f"sim-{number}" for number in range(options.graphs - options.rtl)]
        on_rtl = [f"rtl-{number}" for number in range(options.rtl)]
        run_share(options, ledger, worker)
    print(f"On the simulator: {ledger.summary(on_simulator)}")
    print(f"On the RTL too: {ledger.summary(on_rtl)}")
    failures = ledger.failures([*on_simulator, *on_rtl])
    for name, failure in failures.items():
        print(f"{ledger.folder / 'failures' / name}: {failure}")
    unchecked = list(failures.values()).count(NO_ORACLE)
    return int(unchecked < len(failures) or unchecked > options.graphs / 2)


def share_of(options):
    """The name of each case of this part, and what makes it. A machine's cases run together."""
    seed, machines, part, parts = options.seed, options.machines, options.part, options.parts
    for number in range(part, options.graphs - options.rtl, parts):
        yield f"sim-{number}", partial(simulator_case, seed, number)
    for machine in range(part, machines, parts):
        for number in range(machine, options.rtl, machines):
            yield f"rtl-{number}", partial(rtl_case, seed, number, machines)


def run_share(options, ledger, worker):
    deadline = time.monotonic() + 60 * options.minutes
    for count, (name, make) in enumerate(share_of(options), start=1):
        if (earlier := ledger.result(name)) and not (options.retry and earlier["failure"]):
            continue
        if time.monotonic() > deadline:
            return
        outcome = worker.outcome(case := make())
        if outcome.failure:
            print(f"{name}: {outcome.failure}", file=sys.stderr)
            folder = ledger.folder / "failures" / name
            save(case, outcome, folder / "whole")
        ledger.record(name, outcome)
        if outcome.failure:
            save(*shrunk(case, outcome, worker), folder)
        if count % _CASES_BETWEEN_LINES == 0:
            print(f"Done as far as {name}", file=sys.stderr)


def save(case, outcome, folder):
    case.save(folder)
    (folder / "failure.txt").write_text(f"{outcome.failure}\n{outcome.detail}", encoding="utf-8")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command carries on.")
