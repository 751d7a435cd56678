"""Options that several commands share, declared once as groups."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import console, note
from tilewright.cli.plug_ins import run_plug_in

if TYPE_CHECKING:
    from rich.text import Text

    from tilewright.accel.config import Config
    from tilewright.compiler.target import Progress
    from tilewright.modules.module import Inputs, Module

MODEL_HELP = (
    "A .tflite, .onnx, .pt2, topology .csv or compiled .twm file, or a built-in workload: "
    "resnet8, resnet18, mobilenet_v2, matmul:MxNxK, decoder:smollm2-135m."
)
Model = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Device = Annotated[
    str | None, Option("--device", metavar="DEVICE", help="sim (the default), rtl, host or opencl.")
]


def output_file(flag: str, description: str) -> Any:
    return Option(flag, metavar="FILE", help=description)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show each dataclass parameter of a command to Typer as that class's fields."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)
    }
    flat = []
    for p in parameters:
        members = inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
        flat += [member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in members]

    @functools.wraps(command)
    def regrouped(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
        command(**given)

    regrouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    regrouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return regrouped


def _assignments(flag: str, texts: list[str] | None, example: str) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts or ()]
    for key, _, value in pairs:
        if not key.strip():
            raise TilewrightError(f"{flag} takes a name and a value, like {example}, not '{value}'")
    assigned: dict[str, str] = {}
    for key, _, value in pairs:
        assigned.pop(key.strip(), None)  # A name that is given again goes last, where it wins.
        assigned[key.strip()] = value.strip()
    return assigned


def _numbers(flag: str, text: str, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return [kind(part) for part in text.lower().replace("x", ",").strip("[]() ").split(",")]
    except ValueError:
        raise TilewrightError(f"{flag} takes numbers between commas, not '{text}'") from None


def _size(text: str) -> int | str:
    return text if ":" in text else int(text)


def _constant(text: str) -> float:
    truths = {"false": False, "true": True}
    if text.strip() in truths:
        return truths[text.strip()]
    return int(text) if text.strip().lstrip("+-").isdigit() else float(text)


@dataclass(frozen=True)
class Hardware:
    config: Annotated[
        str | None,
        Option(
            "--config", metavar="PRESET|FILE", help="tiny, default, large, a board or a TOML file."
        ),
    ] = None
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change one configuration key. Repeatable."),
    ] = None

    @property
    def overrides(self) -> dict[str, str]:
        return _assignments("--set", self.changes, "dram.latency=100")

    def load(self, model: str | None = None) -> "Config":
        """A saved module's own configuration is the base, unless --config names another."""
        from tilewright.accel.config import Config
        from tilewright.modules import module_file

        changes = self.overrides
        if self.config is None and model is not None and module_file.is_module(model):
            config = module_file.read_settings(model).config.override(changes)
            self._note_units_left_out(model, config)
            return config
        return Config.load("default" if self.config is None else self.config).override(changes)

    def _note_units_left_out(self, model: str, config: "Config") -> None:
        values, stated = config.to_dict(), [key.lower() for key in self.overrides]
        for unit in config.plug_ins:
            if not values[unit.key] and unit.key not in stated:
                remedy = f"--set {unit.key}=true adds it"
                note(f"{model} was saved without the unit '{unit.name}'; {remedy}")


@dataclass(frozen=True)
class Plugins:
    plugin: Annotated[
        list[Path] | None,
        Option(
            "--plugin",
            metavar="FILE.py",
            help="Run first, to register your own units, operators, intrinsics or pipelines. "
            "Repeatable.",
        ),
    ] = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        for path in self.plugin or ():
            run_plug_in(path)


@dataclass(frozen=True)
class Loading(Plugins):
    """How a model is read and compiled, whatever the design."""

    shape: Annotated[
        list[str] | None,
        Option(
            "--shape",
            metavar="NAME=1,3,224,224",
            help="An input's shape. A dimension may be a range, such as 1:128. Repeatable.",
        ),
    ] = None
    fix: Annotated[
        list[str] | None,
        Option("--fix", metavar="NAME=VALUE", help="Make an input a constant. Repeatable."),
    ] = None
    batch: Annotated[
        int, Option("--batch", metavar="N", help="Samples per run; they share the weights.")
    ] = 1
    signature: Annotated[
        str | None,
        Option(
            "--signature",
            metavar="NAME",
            help="A TFLite model's entry point; by default, serving_default.",
        ),
    ] = None
    quantize: Annotated[
        str | None,
        Option(
            "--quantize",
            metavar="FILE|random",
            help="Make a float model integer, from samples in a .npy or .npz file, or from random "
            "ones for a cycle study.",
        ),
    ] = None
    precision: Annotated[
        list[str] | None,
        Option(
            "--precision",
            metavar="LAYER=TYPE",
            help="With --quantize: int8, int16 or float for a layer. * matches any text. "
            "Repeatable.",
        ),
    ] = None
    prune: Annotated[
        str | None,
        Option(
            "--prune",
            metavar="2:4",
            help="Zero two of every four weights, for a cycle study with gemm.sparsity=2:4.",
        ),
    ] = None
    threads: Annotated[int, Option("--threads", metavar="N", help="Threads for host code.")] = 1
    pipeline: Annotated[
        str | None,
        Option("--pipeline", metavar="NAME", help="default, zero, or one that a plugin registers."),
    ] = None

    @property
    def files(self) -> list[Path | str | None]:
        """What it may read."""
        return [self.quantize, *(self.plugin or ())]

    def keywords(self) -> dict[str, Any]:
        """As `tilewright.compile` takes them."""
        shapes = _assignments("--shape", self.shape, "image=1,3,224,224")
        fixed = _assignments("--fix", self.fix, "rate=16000")
        return {
            "shapes": {name: _numbers("--shape", text, _size) for name, text in shapes.items()},
            "fix": {name: _numbers("--fix", text, _constant) for name, text in fixed.items()},
            "batch": self.batch,
            "signature": self.signature,
            "quantize": self.quantize,
            "precision": _assignments("--precision", self.precision, "conv1=int16"),
            "prune": self.prune,
            "threads": self.threads,
            "pipeline": self.pipeline,
        }


@dataclass(frozen=True)
class Compiling(Loading):
    """The same, for one design."""

    db: Annotated[
        Path | None,
        Option(
            "--db", metavar="FILE", help="Tuning records: `tune` writes them, others apply them."
        ),
    ] = None

    @property
    def files(self) -> list[Path | str | None]:
        return [*super().files, self.db]

    def compile(
        self,
        model: str,
        hardware: "Hardware | Config",
        progress: "Progress | None",
        *,
        every_layer: bool = False,
        **extra: Any,
    ) -> "Module":
        """Prints the errors of quantising, if any: the largest, or those of `every_layer`."""
        from tilewright.modules.compilation import compile

        config = hardware.load(model) if isinstance(hardware, Hardware) else hardware
        module = compile(model, config, db=self.db, progress=progress, **self.keywords(), **extra)
        if self.db and not module.source.tuned:
            note(
                f"{self.db} has nothing faster for this model with this hardware and these options"
            )
        if text := quantization_text(module, every_layer):
            console().print(text, soft_wrap=True)
        return module


def quantization_text(module: "Module", every_layer: bool = False) -> "Text | None":
    if not module.quantization_errors:
        return None
    from tilewright.cli.quantization import errors_text

    return errors_text(module.quantization_errors, console().width, every_layer)


@dataclass(frozen=True)
class Feeding:
    input: Annotated[
        Path | None,
        Option(
            "--input",
            metavar="FILE",
            help="A .npy, an .npz by input name, or an image. By default, a seeded random sample.",
        ),
    ] = None
    mean: Annotated[
        str | None,
        Option("--mean", metavar="R,G,B", help="Subtracted from an image's pixels (0 to 255)."),
    ] = None
    std: Annotated[
        str | None, Option("--std", metavar="R,G,B", help="Divides an image's pixels after that.")
    ] = None

    @property
    def is_image(self) -> bool:
        if self.input is None:
            return False
        from tilewright.runtime.array_files import is_array_file

        return not is_array_file(self.input)

    def check(self) -> None:
        """Find what is wrong with the options before the model is compiled."""
        if not self.is_image and (self.mean or self.std):
            raise TilewrightError("--mean and --std scale an image, and --input is not one")

    def read(self, module: "Module") -> "Inputs | None":
        from tilewright.runtime.array_files import read_arrays, read_image

        if self.input is None:
            return None
        if not self.is_image or not module.source.graph.arguments:
            return read_arrays(self.input)
        mean = _numbers("--mean", self.mean, float) if self.mean else None
        std = _numbers("--std", self.std, float) if self.std else None
        return read_image(self.input, module.source.graph.arguments[0], mean, std)
