"""Tilewright: co-design int8 neural-network accelerators.

Names are imported on first use, so that the command line starts quickly.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tilewright.collector import collecting_rarely as _collecting_rarely

if TYPE_CHECKING:
    from tilewright import graph as graph
    from tilewright import hw as hw
    from tilewright import te as te
    from tilewright.accel.config import Config as Config
    from tilewright.accel.errors import TilewrightError as TilewrightError
    from tilewright.kernels.assembler import assemble as assemble
    from tilewright.kernels.functions import build as build
    from tilewright.language.model import language_model as language_model
    from tilewright.modules.compilation import compile as compile
    from tilewright.modules.compilation import from_torch as from_torch
    from tilewright.modules.compilation import load as load
    from tilewright.modules.module import Module as Module
    from tilewright.modules.module import Result as Result
    from tilewright.report import Report as Report
    from tilewright.report.comparison import Comparison as Comparison
    from tilewright.tuners.kernels import tune_kernel as tune_kernel
    from tilewright.tuners.models import tune as tune

_HOMES = {
    "Comparison": "report.comparison",
    "Config": "accel.config",
    "Module": "modules.module",
    "Report": "report",
    "Result": "modules.module",
    "TilewrightError": "accel.errors",
    "assemble": "kernels.assembler",
    "build": "kernels.functions",
    "compile": "modules.compilation",
    "from_torch": "modules.compilation",
    "language_model": "language.model",
    "load": "modules.compilation",
    "tune": "tuners.models",
    "tune_kernel": "tuners.kernels",
}

_MODULES = ("graph", "hw", "te")

__all__ = sorted((*_HOMES, *_MODULES))


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _imported(f"tilewright.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tilewright' has no attribute '{name}'")
    return getattr(_imported(f"tilewright.{_HOMES[name]}"), name)


def _imported(module: str) -> ModuleType:
    if module in sys.modules:
        return import_module(module)  # It waits, if another thread is still importing it.
    with _collecting_rarely():
        return import_module(module)


def __dir__() -> list[str]:
    return __all__
