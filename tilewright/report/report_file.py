"""Reading a saved report."""

import itertools
import json
import os
from typing import TypeVar

from pydantic import ValidationError

from tilewright.accel.errors import TilewrightError
from tilewright.files import read_bytes
from tilewright.report.model import FORMAT_VERSION, ReportData

_Report = TypeVar("_Report", bound=ReportData)

_WAY_OUT = "`tilewright run MODEL --json FILE` writes one."


def read_report(path: str | os.PathLike[str], kind: type[_Report]) -> _Report:
    name, text = os.fspath(path), read_bytes(path)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        what = "it is not JSON, or is cut short" if text.strip() else "it is empty"
        raise TilewrightError(f"{name} is not a report: {what}. {_WAY_OUT}") from None

    if not isinstance(data, dict) or type(version := data.get("format_version")) is not int:
        raise TilewrightError(f"{name} is not a report: it has no format_version. {_WAY_OUT}")
    if version > FORMAT_VERSION:
        raise TilewrightError(
            f"{name} has format_version {version} and this release reads up to {FORMAT_VERSION}. "
            "Upgrade Tilewright."
        )
    if "layers" not in data:
        raise TilewrightError(f"{name} is not a report: it has no layers. {_WAY_OUT}")
    try:
        report = kind.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise TilewrightError(
            f"{name} is a damaged report: {place + ': ' if place else ''}"
            f"{reason[:1].lower()}{reason[1:]}. {_WAY_OUT}"
        ) from None
    return report if "end_to_end_seconds" in data else _with_totals(report)


def _with_totals(report: _Report) -> _Report:
    """A report of the first release, which had no cost for a launch, keeps its figures."""
    stretches = [device for device, _ in itertools.groupby(x.device for x in report.layers)]
    totals = {
        "end_to_end_seconds": report.seconds + report.host_seconds_estimate,
        "launches": stretches.count("accel"),
    }
    return report.model_copy(update=totals)
