"""The folder of a campaign: a file for each finished case, so that any run can carry it on."""

import json
import subprocess
import sys
from collections import Counter, defaultdict

from campaign.worker import NO_ORACLE
from support.shared import ROOT
from tilewright.compiler.frontends import onnx, tflite
from tilewright.files import write_text


def _commit():
    """The summary shows it, since results are kept when the code changes."""
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or "?"


class Ledger:
    def __init__(self, folder, settings):
        """`settings` are all that the cases depend on, beside their names."""
        self.folder, self._results = folder, folder / "results"
        self._commit = _commit()
        self._results.mkdir(parents=True, exist_ok=True)
        path = folder / "settings.json"
        if not path.exists():
            write_text(path, json.dumps(settings))
        if (earlier := json.loads(path.read_text())) != settings:
            sys.exit(f"{folder} holds a campaign with {earlier}; give those, or another --folder")

    def result(self, name):
        path = self._results / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def record(self, name, outcome):
        result = {"failure": outcome.failure, "covered": outcome.covered or {}}
        result["covered"] = result["covered"] | {"run at commit": [self._commit]}
        write_text(self._results / f"{name}.json", json.dumps(result))

    def failures(self, names):
        results = ((name, self.result(name)) for name in names)
        return {name: r["failure"] for name, r in results if r and r["failure"]}

    def summary(self, names):
        """How many of these cases passed, and how many of those had each thing in them."""
        finished = [result for result in map(self.result, names) if result]
        failures = Counter(result["failure"] for result in finished)
        passed, unchecked = failures.pop("", 0), failures.pop(NO_ORACLE, 0)
        lines = [
            f"{passed:,} passed, {failures.total():,} failed, {unchecked:,} that the oracle does "
            f"not run, {len(names) - len(finished):,} to do"
        ]
        counts = defaultdict(Counter)
        for result in finished:
            for kind, found in result["covered"].items():
                counts[kind].update(found)
        for name, front_end in (("tflite", tflite), ("onnx", onnx)):
            seen = counts.pop(f"{name} operators", ())
            lines.append(f"{name} operators: {len(seen)} of {len(front_end.SUPPORTED_OPERATORS)}")
        for kind, counted in counts.items():
            lines.append(f"{kind}: {', '.join(f'{x} {n:,}' for x, n in sorted(counted.items()))}")
        return "\n  ".join(lines)
