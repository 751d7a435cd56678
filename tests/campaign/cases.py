"""What the campaign tries. A case follows from the seed and its own number, and nothing else."""

import json
from dataclasses import dataclass, replace

import numpy as np

import tilewright as tw
from campaign import onnx_files, tflite_files
from support import onnx_graphs
from support.memory_systems import random_bus_keys, random_dram_keys
from support.networks import ARRAYS, cramped_config
from support.tflite_cases import CASES
from support.tflite_chains import INT16_LAYERS, WITH_NORMS, random_model
from support.tflite_graphs import random_graph
from support.tflite_models import Model
from tilewright.accel.config import least_scratchpads
from tilewright.accel.config_file import to_toml

FORMATS = {"tflite": tflite_files, "onnx": onnx_files}

_SIM, _RTL, _MACHINE = range(3)
"""Each has its own stream of random numbers."""
_NETWORKS = ("branches", "branches", "chain", "chain", "int16", "norms")
_CASES_TO_EACH_OF_ONNX = 6
_SHARE_OF_UNITS_LEFT_OUT = 0.3
_SHARE_OF_SPARSE_LAYERS = 0.75
_LONGEST_SIDE, _LONGEST_SLOW_SIDE = 40, 12
"""Of an image. The RTL and the ALU take far longer over each element."""


@dataclass(frozen=True)
class Case:
    model: bytes
    """A file's content."""
    samples: list
    """An array for each of its inputs."""
    keys: dict
    """The machine, as `Config.to_dict` gives it."""
    back_pressure_seed: int | None = None
    """Only of a case for the RTL."""
    steps: int = 0
    """How far an integer may be from LiteRT's. A few operators are computed in float."""
    format: str = "tflite"

    @property
    def files(self):
        """The functions for its format."""
        return FORMATS[self.format]

    @property
    def config(self):
        return tw.Config.from_dict(self.keys)

    def save(self, folder):
        """`tilewright run` takes the model, the inputs and the configuration as they are."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"model.{self.format}").write_bytes(self.model)
        (folder / "config.toml").write_text(to_toml(self.config))
        names = self.files.input_names(self.model)
        np.savez(folder / "inputs.npz", **dict(zip(names, self.samples, strict=True)))
        rest = {name: getattr(self, name) for name in ("back_pressure_seed", "steps", "format")}
        (folder / "case.json").write_text(json.dumps(rest))

    @classmethod
    def load(cls, folder):
        with np.load(folder / "inputs.npz") as inputs:
            samples = list(inputs.values())
        keys = tw.Config.load(folder / "config.toml").to_dict()
        rest = json.loads((folder / "case.json").read_text())
        return cls(next(folder.glob("model.*")).read_bytes(), samples, keys, **rest)


def simulator_case(seed, number):
    """A third of them go round the single operators: all that the TFLite front end reads."""
    random = np.random.default_rng([seed, _SIM, number])
    config = cramped_config(random).override(_units_left_out(random))
    if _is_onnx(number):
        return _onnx_case(random, config, _LONGEST_SIDE)
    if number % 3:
        return Case(*_network(random, config, _LONGEST_SIDE), config.to_dict())
    order = np.random.default_rng(seed).permutation(len(CASES))
    build, dtype, _, steps = CASES[order[number // 3 % len(CASES)]].values
    model = Model(random.integers(1 << 32), dtype)
    return Case(model.to_bytes(build(model)), model.samples, config.to_dict(), steps=steps)


def rtl_case(seed, number, machines):
    """The DRAM is no part of a build, so each case has its own."""
    random = np.random.default_rng([seed, _RTL, number])
    config = rtl_machine(seed, number % machines).override(random_dram_keys(random))
    if _is_onnx(number // machines):
        case = _onnx_case(random, config, _LONGEST_SLOW_SIDE)
    else:
        case = Case(*_network(random, config, _LONGEST_SLOW_SIDE), config.to_dict())
    return replace(case, back_pressure_seed=int(random.integers(1 << 30)))


def rtl_machine(seed, number):
    """Small, since each is a build. The first is a preset, and the rest go round the arrays."""
    if number == 0:
        return tw.Config.load("tiny")
    random = np.random.default_rng([seed, _MACHINE, number])
    choices = {
        "gemm.block_in": (4, 8, 12, 16, 20),
        "gemm.block_out": (4, 8, 12, 16),
        "vector.lanes": (4, 8, 16),
        "sram.activation_kib": (16, 23, 32, 96),
        "sram.activation_banks": (4, 8, 16),
        "sram.weight_kib": (16, 37),
        "sram.accumulator_kib": (1, 3, 8),
        "sram.parameter_kib": (2, 5),
    }
    keys = {key: int(random.choice(values)) for key, values in choices.items()}
    for name, least in least_scratchpads(keys["gemm.block_in"], keys["gemm.block_out"]).items():
        keys[f"sram.{name}"] = max(keys[f"sram.{name}"], least)
    keys |= ARRAYS[number % len(ARRAYS)] | random_bus_keys(random) | _units_left_out(random)
    return tw.Config().override(keys)


def _units_left_out(random):
    """Half the machines have every unit."""
    share = random.choice([0, _SHARE_OF_UNITS_LEFT_OUT])
    units = (key for key in tw.Config().to_dict() if key.startswith("units."))
    return {key: False for key in units if random.random() < share}


def _is_onnx(number):
    return (number + 1) % _CASES_TO_EACH_OF_ONNX == 0


def _onnx_case(random, config, longest):
    model, samples = onnx_graphs.random_graph(random.integers(1 << 32), longest)
    return Case(model, samples, config.to_dict(), format="onnx")


def _network(random, config, longest):
    """A file and its inputs."""
    seed, sparse_share = (
        int(random.integers(1 << 32)),
        _SHARE_OF_SPARSE_LAYERS * config.gemm.is_sparse,
    )
    match random.choice(_NETWORKS):
        case "branches":
            return random_graph(seed, sparse_share)
        case "chain":
            return random_model(seed, longest=longest, sparse_share=sparse_share)[:2]
        case "int16":
            return random_model(seed, "int16", INT16_LAYERS, _LONGEST_SLOW_SIDE, sparse_share)[:2]
        case _:
            return random_model(seed, "int8", WITH_NORMS, _LONGEST_SLOW_SIDE, sparse_share)[:2]
