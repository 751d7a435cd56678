"""Reports as self-contained HTML pages."""

import html
import re
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from tilewright.report import units
from tilewright.report.model import ReportData
from tilewright.report.views import charts, losses, roofline, wording
from tilewright.report.views.differences import Differences
from tilewright.report.views.figures import Figure
from tilewright.report.views.names import short_names
from tilewright.report.views.timeline import timeline

_LABEL_CELLS = 32
_NAME_PART = re.compile(r"[^./]*[./]|[^./]+")
"""A long name may wrap after each."""


def report_page(report: ReportData) -> str:
    figures = {}
    if report.layers:
        figures["layer-cycles"] = charts.layer_times(report)
    labels = short_names([layer.name for layer in report.layers], _LABEL_CELLS)
    if chart := roofline.roofline(report):
        figures["roofline"] = chart | {"labels": labels}
    if report.total_cycles and report.details:
        figures["timeline"] = timeline(report, report.details)
    values = {"report": report, "labels": labels, "left_out": roofline.left_out(report)}
    return render(_template("report.html.j2"), figures, **values)


def comparison_page(comparison: Differences) -> str:
    figures = {
        "compared-totals": charts.compared_totals(comparison),
        "compared-layers": charts.compared_layers(comparison),
    }
    return render(_template("comparison.html.j2"), figures, comparison=comparison)


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts a frame keeps apart from the page's."""
    return (
        f'<iframe srcdoc="{html.escape(page)}" sandbox="allow-scripts allow-downloads" '
        'title="Tilewright report" style="width:100%;height:900px;border:0"></iframe>'
    )


def render(template: str, figures: dict[str, Figure], **values: Any) -> str:
    """A page from the text of a template that extends `base.html.j2`."""
    library = get_plotlyjs() if figures else ""
    return _environment().from_string(template).render(figures=figures, plotly=library, **values)


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {"units": units, "wording": wording, "losses": losses}
    environment.filters |= {"printable": wording.printable, "typeset": wording.typeset}
    environment.filters["commas"] = "{:,}".format
    environment.filters["name_parts"] = _NAME_PART.findall
    return environment
