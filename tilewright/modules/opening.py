"""From what `compile` is given to a source, with the options that only reading a model can take."""

import os
from typing import Any

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends import load_graph, refuse_signature
from tilewright.compiler.frontends.common.fixed_inputs import Fixed
from tilewright.compiler.frontends.common.input_shapes import check_given
from tilewright.compiler.graph.ir import Graph, by_input_name
from tilewright.files import PathLike
from tilewright.modules import module_file
from tilewright.modules.ranges import Ranges
from tilewright.modules.resizing import Resizable
from tilewright.modules.source import Source


def source_of_model(model: PathLike, ranges: Ranges, options: dict[str, Any]) -> Source:
    """The options are those of `load_graph`."""
    graph = load_graph(model, shapes=ranges.largest, **options)
    source = Source(graph, Config.load(), batch=options["batch"])
    if not ranges.vary:
        return source
    from tilewright.compiler.frontends.portable import PortableModel

    resizable = Resizable(PortableModel.read(model), ranges, options | {"fixed": graph.fixed})
    return source._replace(resizable=resizable.checked(graph))


def source_of_graph(
    graph: Graph, ranges: Ranges, batch: int, signature: str | None, fixed: Fixed
) -> Source:
    refuse_signature(graph.name, signature)
    if ranges or batch != 1:
        raise _has_shapes(graph.name)
    if fixed:
        raise TilewrightError(f"{graph.name} is a graph; fix its inputs with bind_parameters")
    return Source(graph, Config.load())


def source_of_module(
    path: PathLike, ranges: Ranges, batch: int, signature: str | None, fixed: Fixed
) -> Source:
    """One whose sizes vary may be narrowed to some of them, with the same scales."""
    name = os.fspath(path)
    if signature is not None:
        raise TilewrightError(
            f"{name} is compiled for one signature already; "
            "give --signature with the original model"
        )
    if fixed:
        raise TilewrightError(f"{name} is compiled already; give --fix with the original model")
    source = module_file.read(path)
    if batch not in (1, source.batch) or (ranges and not source.resizable):
        raise _has_shapes(name)
    if not ranges or not source.resizable:
        return source
    ranges = Ranges(by_input_name(ranges, source.graph.aliases))
    inputs = {port.name: port.value.shape for port in source.graph.arguments}
    check_given(inputs | source.resizable.ranges.largest, ranges.largest)
    resizable = source.resizable.narrowed(ranges)
    graph = resizable.graph(resizable.ranges.largest)
    return source._replace(graph=graph, stamp=None, resizable=resizable)


def _has_shapes(name: str) -> TilewrightError:
    return TilewrightError(f"{name} has its shapes already; set them on the original model")
