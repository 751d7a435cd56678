"""Names may be added to `public_surface.txt` and never removed: users' programs rely on them."""

import ast
import inspect
import re
import textwrap
import typing
from pathlib import Path

import typer

import tilewright as tw
from support.manual import PAGES
from support.shared import ROOT
from tilewright import explore, graph, hw, soc, te
from tilewright.accel import isa
from tilewright.accel.state import State
from tilewright.cli import make_app
from tilewright.compiler.accelerator.codegen.calls import Placed, PlacedCall
from tilewright.compiler.graph.ir import Node
from tilewright.compiler.graph.patterns import Match
from tilewright.compiler.schedule.schedule import PRIMITIVES
from tilewright.compiler.search.models import Gain
from tilewright.kernels.assembler import Assembly, Run
from tilewright.kernels.functions import Function
from tilewright.language.generation import Generation
from tilewright.language.model import LanguageModel

MEMBERS = {
    tw.Config: "load override to_dict lanes",
    tw.Module: "run reset report what_if kernels save save_object config",
    tw.Result: "outputs report",
    tw.Report: "load summary detailed to_json to_html to_csv to_trace",
    tw.Comparison: "__init__ summary to_html to_csv",
    LanguageModel: "generate logits",
    Generation: "text token_ids stopped_by prefill decode seconds_to_first_token tokens_per_second "
    "joules_per_token_estimate decode_shares to_json",
    Function: "assembly report",
    Assembly: "run",
    Run: "read total_cycles",
    Gain: "name layers trials before after unit",
    explore.Space: "load",
    explore.Exploration: "front best config",
    te.Tensor: "shape dtype padded",
    te.Schedule: "replay copy blocks loops own_loops " + " ".join(PRIMITIVES),
    te.KernelBuilder: "__init__ input output temporary loop grid within store build",
    graph.GraphBuilder: "__init__ input state constant apply update output build",
    graph.Graph: "inputs outputs nodes",
    Node: "op inputs output kernel",
    Match: "nodes inputs output apply constant fused",
    PlacedCall: "extents operands scalars first last accumulator",
    Placed: "address step",
    hw.Unit: "engine ports accesses execute cycles work intrinsics",
    hw.UnitComponent: "hold",
    hw.Walk: "__init__ address",
    hw.Work: "steps read_bytes write_bytes macs rescales",
    soc.Accelerator: "__init__",
    State: "array",
    **dict.fromkeys(
        (te.Intrinsic, te.Operand, te.Flexible, te.Scalar, te.Instructions, te.ExternalCall),
        "__init__",
    ),
    **dict.fromkeys(
        (te.LlvmCode, graph.Pipeline, graph.CallKernel, graph.CallExternal), "__init__"
    ),
}
ISA_NAMES = (
    "instruction operand Instruction Compute "
    "integer choice ACTIVATION TILE RECORDS TAPS SIDE CHANNELS INT8 FLAG"
)
MODULES = (tw, te, graph, explore, hw, soc)


def promises(name, value):
    """Where a parameter can be given by position, its place is part of the promise."""
    yield name
    parameters = inspect.signature(value).parameters.values() if inspect.isroutine(value) else ()
    for place, p in enumerate(parameters):
        if p.name != "self":
            yield f"{name}({p.name}{f' at {place}' * (p.kind == p.POSITIONAL_OR_KEYWORD)})"


def json_keys(hint, prefix=""):
    for name, field in getattr(hint, "model_fields", {}).items():
        yield prefix + name
        yield from json_keys(field.annotation, f"{prefix}{name}.")
    for part in typing.get_args(hint):
        yield from json_keys(part, prefix)


def surface():
    for module in MODULES:
        for name in module.__all__:
            yield from promises(f"{module.__name__}.{name}", getattr(module, name))
    for name in ISA_NAMES.split():
        yield from promises(f"{isa.__name__}.{name}", getattr(isa, name))
    for owner, names in MEMBERS.items():
        fields = getattr(owner, "__dataclass_fields__", {})
        for name in names.split():
            yield from promises(
                f"{owner.__name__}.{name}", fields.get(name) or getattr(owner, name)
            )
    for name, command in typer.main.get_command(make_app()).commands.items():
        yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    # Stored files leave out keys that are at their defaults, so the defaults may not change.
    yield from (f"config key {key} = {value}" for key, value in tw.Config().to_dict().items())
    yield from (f"report key {key}" for key in json_keys(tw.Report))
    yield from (f"explore key {key}" for key in json_keys(explore.Exploration))


def test_the_public_surface_is_the_pinned_one():
    pinned = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())
    assert sorted(pinned - set(surface())) == [], "these were promised to users"
    assert sorted(set(surface()) - pinned) == [], "add these to public_surface.txt, for good"


def test_the_manual_lists_every_public_name_and_command():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    members = {name for names in MEMBERS.values() for name in names.split()}
    commands = typer.main.get_command(make_app()).commands
    wanted = {*tw.__all__, *explore.__all__, *hw.__all__, *members, *commands} - {
        "__init__",
        *PRIMITIVES,
    }
    assert wanted - listed == set()


def test_the_manual_and_the_examples_import_public_names_only():
    public = {module.__name__: module.__all__ for module in MODULES}
    public["tilewright.accel"], public["tilewright.accel.isa"] = ["isa"], dir(isa)
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "examples").glob("*.py")]
    for page in PAGES:
        for section in page.read_text(encoding="utf-8").split("\n## "):
            if "is internal" not in section:
                sources += re.findall(r"(?ms)^```python.*?\n(.*?)^```$", section)
    nodes = (node for source in sources for node in ast.walk(ast.parse(textwrap.dedent(source))))
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        if node.module.startswith("tilewright"):
            private = {alias.name for alias in node.names} - set(public.get(node.module, ()))
            assert not private, node.module
