"""From a model to a module."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.collector import collecting_rarely
from tilewright.compiler.checks import checked
from tilewright.compiler.driver import Dump, accelerator_target, compile_graph, host_target
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.pipeline import Pipeline, get_pipeline
from tilewright.compiler.records.apply import apply_tuning
from tilewright.compiler.target import Progress, Target
from tilewright.compiler.tensorize.registry import Declaration, listed_intrinsics, users_intrinsics
from tilewright.files import PathLike, make_folder, write_text
from tilewright.modules import module_file
from tilewright.modules import tuning_pipeline as _registers_its_pipeline  # noqa: F401
from tilewright.modules.module import Module
from tilewright.modules.opening import source_of_graph, source_of_model, source_of_module
from tilewright.modules.ranges import GivenShapes, Ranges, Shapes
from tilewright.modules.source import Source, check_device
from tilewright.tensorize_intrins.accelerator import (
    absent_intrinsics,
    accelerator_families,
    accelerator_intrinsics,
)

if TYPE_CHECKING:
    from tilewright.compiler.quantize.post_training import LayerError
    from tilewright.modules.quantization import Calibration


@checked
@collecting_rarely()
def compile(
    model: PathLike | Graph,
    config: Config | PathLike | None = None,
    *,
    device: str | None = None,
    shapes: GivenShapes | None = None,
    batch: int = 1,
    signature: str | None = None,
    fix: Mapping[str, Any] | None = None,
    quantize: Calibration | None = None,
    precision: Mapping[str, str] | None = None,
    prune: str | None = None,
    threads: int = 1,
    pipeline: Pipeline | str | None = None,
    intrinsics: Iterable[Declaration | str] | Declaration | None = None,
    db: PathLike | None = None,
    dump: PathLike | None = None,
    progress: Progress | None = None,
) -> Module:
    """Compile a model file, a built-in workload or a graph for one accelerator.

    `config` may also be a preset's name or a TOML file. `device="host"` compiles for the CPU
    alone. `dump` is a folder that gets the IR after each stage. A saved module is a model too, and
    keeps its own configuration, device, pipeline and intrinsics unless others are given.

    `shapes` gives inputs' shapes by name, where a dimension may be a range such as "1:128".
    `signature` chooses the entry point of a TFLite model that has several. `fix` makes inputs
    constants, each from one number or from all of its elements.

    `quantize` makes a float model integer. It is calibration samples as `Module.run` takes them, a
    .npy or .npz file of them, or "random" for cycle studies. `precision` then sets layers to
    "int8", "int16" or "float", by their names in reports or by shell-style patterns.

    `prune="2:4"` then zeroes two of every four weights. The report's notes give the error.

    `intrinsics` are tried ahead of the built-in ones; by default, all that are registered.
    `db` is a database from `tune`, whose records for this model and hardware are applied.
    """
    if precision and quantize is None:
        raise TilewrightError("--precision sets how a layer is quantised, so it needs --quantize")
    if prune is not None:
        from tilewright.modules import pruning

        pruning.check_pattern(prune)
    folder = None if dump is None else make_folder(dump)
    records = {} if db is None else _winners(db)
    config = None if config is None else load_config(config)
    ranges = Ranges.parse(shapes or {})
    options: dict[str, Any] = {"batch": batch, "signature": signature, "fixed": dict(fix or {})}
    if isinstance(model, Graph):
        source = source_of_graph(model, ranges, **options)
    elif module_file.is_module(model):
        source = source_of_module(model, ranges, **options)
        intrinsics = source.intrinsics if intrinsics is None else intrinsics
    else:
        source = source_of_model(model, ranges, options)
    config, device = config or source.config, check_device(device or source.device)
    retargeted = (config, device) != (source.config, source.device) or pipeline or records
    stamp = None if retargeted or quantize is not None else source.stamp
    source = source._replace(config=config, device=device, stamp=stamp, file=_file_name(model))
    pipeline = pipeline or source.pipeline
    if db is not None and apply_tuning not in _pipeline(pipeline).passes:
        raise TilewrightError("the pipeline would ignore the database; end it with apply_tuning")
    source = source._replace(tuned={**source.tuned, **records})
    errors: list[LayerError] = []
    if quantize is not None:
        from tilewright.modules.quantization import quantized

        def load(sizes: Shapes) -> Graph:
            assert not isinstance(model, Graph)
            return load_graph(model, shapes=sizes, **options)

        if (resizable := source.resizable) and resizable.scales:
            raise TilewrightError(f"{model} is quantised already; leave out --quantize")
        ranges, at_size = (resizable.ranges, resizable.imported) if resizable else (ranges, load)
        graph, errors, scales = quantized(
            source.graph,
            ranges,
            at_size,
            quantize,
            source.batch,
            threads,
            progress,
            precision or {},
        )
        source = source._replace(
            graph=graph, resizable=resizable and replace(resizable, scales=scales)
        )
    if prune is not None:
        source = pruning.pruned(source, quantize, threads)
    if source.resizable and not source.resizable.ranges.vary:
        source = source._replace(resizable=None)
    module = _build(source, pipeline, intrinsics, threads, folder, progress)
    module.quantization_errors = errors
    return module


def from_torch(
    module: Any, example_inputs: Any, config: Config | PathLike | None = None, **options: Any
) -> Module:
    """Compile a `torch.nn.Module`, in evaluation mode, for the shapes of the examples: a tensor, a
    tuple of them or a dictionary of keyword arguments. The options are those of `compile`."""
    from tilewright.compiler.frontends.torch import import_module

    return compile(import_module(module, example_inputs), config, **options)


@checked
@collecting_rarely()
def load(path: PathLike, *, threads: int = 1) -> Module:
    """Open a module that `Module.save` wrote."""
    source = module_file.read(path)._replace(file=_file_name(path))
    return _build(source, source.pipeline, source.intrinsics, threads)


def load_config(config: Config | PathLike | None) -> Config:
    if isinstance(config, Config):
        return config.with_registered_units()
    return Config.load("default" if config is None else config)


def make_target(config: Config, device: str, users: Sequence[Intrinsic] = ()) -> Target:
    if device in ("host", "opencl"):
        return host_target(config, users)
    intrinsics = (*users, *accelerator_intrinsics(config))
    return accelerator_target(
        config, intrinsics, absent_intrinsics(config), accelerator_families(config)
    )


def _pipeline(pipeline: Pipeline | str) -> Pipeline:
    return pipeline if isinstance(pipeline, Pipeline) else get_pipeline(pipeline)


def _file_name(model: PathLike | Graph) -> str:
    if isinstance(model, Graph) or not os.path.isfile(model):
        return ""
    return "/".join(Path(os.path.abspath(model)).parts[1:][-2:])


def _winners(db: PathLike) -> dict[str, str]:
    from tilewright.compiler.records.database import Database

    with Database(db, create=False) as database:
        return database.winners()


def _dump_into(folder: PathLike) -> Dump:
    numbers = itertools.count()

    def dump(stage: str, ir: object) -> None:
        write_text(os.path.join(folder, f"{next(numbers):02}-{stage}.txt"), f"{ir}\n")

    return dump


def _build(
    source: Source,
    passes: Pipeline | str,
    intrinsics: Iterable[Declaration | str] | Declaration | None,
    threads: int,
    folder: PathLike | None = None,
    progress: Progress | None = None,
) -> Module:
    if threads < 1:
        raise TilewrightError(f"threads must be at least 1, not {threads}")
    pipeline, intrinsics = _pipeline(passes), listed_intrinsics(intrinsics)
    users = users_intrinsics(intrinsics, source.config)
    source = source._replace(
        pipeline=pipeline.saved_as or pipeline.name, intrinsics=tuple(i.name for i in users)
    )
    target = make_target(source.config, source.device, users)
    target = replace(target, threads=threads, records=source.tuned)
    dump = _dump_into(folder) if folder else None
    graph, program = compile_graph(source.graph, target, pipeline, progress, dump)
    source = source._replace(tuned=graph.tuned)
    again = partial(
        _build, passes=pipeline.saved_as or passes, intrinsics=intrinsics, threads=threads
    )
    return Module(source, program, target, threads, again)
