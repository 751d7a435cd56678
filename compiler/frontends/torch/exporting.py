"""From a live module to the archive that the importer reads."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np

from tilewright.accel.errors import TilewrightError, install_command
from tilewright.compiler.frontends.torch.handlers import operator_name
from tilewright.compiler.frontends.torch.importer import import_archive
from tilewright.compiler.graph.ir import Graph


def import_module(module: Any, example_inputs: Any) -> Graph:
    """The graph of a `torch.nn.Module` in evaluation mode, with the shapes of the examples: a
    tensor or array, a tuple of them, or a dictionary of keyword arguments."""
    try:
        import torch
    except ImportError:
        raise TilewrightError(
            f"importing a module needs PyTorch. Run: {install_command('torch')}"
        ) from None
    if not isinstance(module, torch.nn.Module):
        raise TilewrightError(f"expected a torch.nn.Module and got a {type(module).__name__}")

    def tensor(example: Any) -> Any:
        return torch.tensor(example) if isinstance(example, np.ndarray) else example

    arguments, keywords = example_inputs, {}
    if isinstance(example_inputs, Mapping):
        arguments, keywords = (), {name: tensor(each) for name, each in example_inputs.items()}
    elif not isinstance(example_inputs, tuple | list):
        arguments = (example_inputs,)
    name, modes = type(module).__name__, {part: part.training for part in module.modules()}
    saved = io.BytesIO()
    try:
        with _quietly(), torch.no_grad():
            _evaluation_mode(module)
            program = torch.export.export(module, tuple(map(tensor, arguments)), keywords)
            table = torch.export.default_decompositions()
            for known in [op for op in table if operator_name(str(op))]:
                del table[known]
            torch.export.save(program.run_decompositions(table), saved)
    except Exception as error:  # tracing runs the user's own code, which may raise anything
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise TilewrightError(f"torch.export cannot trace {name}: {cause}") from error
    finally:
        for part, training in modes.items():
            part.training = training
    try:
        return import_archive(saved, name, {}, 1, {})
    except TilewrightError as error:
        raise TilewrightError(f"{name}: {error}") from None


@contextmanager
def _quietly() -> Iterator[None]:
    """A trace that fails logs tracebacks and prints graphs, and the error already has the cause."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


def _evaluation_mode(module: Any) -> None:
    """A module from `ExportedProgram.module()` refuses `eval()`, since its mode was fixed when it
    was traced. It may also be a part of another, whose other parts still need the call."""
    try:
        module.eval()
    except NotImplementedError:
        module.training = False
        for part in module.children():
            _evaluation_mode(part)
