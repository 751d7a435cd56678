"""A model's file, held in memory so that it can be imported again after the file is gone."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends import is_onnx, load_graph, read_model_file
from tilewright.compiler.frontends.workloads import build_workload, is_workload
from tilewright.compiler.graph.ir import Graph


@dataclass(frozen=True)
class PortableModel:
    name: str
    """Of the file, or of a built-in workload."""
    data: bytes = field(repr=False)
    """Empty for a workload."""

    @classmethod
    def read(cls, source: str | os.PathLike[str]) -> PortableModel:
        if isinstance(source, str) and is_workload(source) and not os.path.isfile(source):
            return cls(source, b"")
        path = Path(source)
        data = read_model_file(path)
        if is_onnx(data):
            from tilewright.compiler.frontends.onnx.files import with_external_data

            data = with_external_data(path)
        return cls(path.name, data)

    def graph(self, **options: Any) -> Graph:
        """The options are those of `load_graph`."""
        if not self.data:
            return build_workload(self.name, shapes=options["shapes"], batch=options["batch"])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.file")
            path.write_bytes(self.data)
            try:
                graph = load_graph(path, **options)
            except TilewrightError as error:
                cause = str(error).removeprefix(f"{path}: ").removeprefix(f"{path.name}: ")
                raise TilewrightError(f"{self.name}: {cause}") from None
        # Some front ends keep the suffix in a graph's name.
        return replace(graph, name=self.name if graph.name == path.name else Path(self.name).stem)
