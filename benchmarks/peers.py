"""Running Vela and SCALE-Sim, set up as near to the default preset as they allow."""

import configparser
import csv
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import Usage, measure
from tilewright import Config
from tilewright.accel.timing import BURST_BEATS

REQUIREMENTS = ("ethos-u-vela==5.2.0", "scalesim==3.0.0", "zigzag-dse>=3.10,<3.11", "numpy<2.4")
_DEFAULT = Config.load("default")
_VELA_PORT_BYTES = 16


class Convolution(NamedTuple):
    """On a square input, whose side includes any padding."""

    side: int
    kernel: int
    channels: int
    filters: int
    stride: int

    @property
    def positions(self) -> int:
        return ((self.side - self.kernel) // self.stride + 1) ** 2

    @property
    def topology(self) -> str:
        sides = self.side, self.side, self.kernel, self.kernel
        sizes = *sides, self.channels, self.filters, self.stride
        return f"Layer,\nconv,{','.join(map(str, sizes))},\n"


class Peers:
    """They need an older NumPy, so they get a virtual environment of their own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def python(self) -> Path:
        python = self._folder / "bin" / "python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", self._folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *REQUIREMENTS], check=True)
        return python

    def vela(self, model: Path, npu: str) -> tuple[int, Usage]:
        """Its estimate of the cycles on a 256-MAC Ethos-U, and what compiling took."""
        dram, bus = _DEFAULT.dram, _DEFAULT.dram.bytes_per_cycle
        system = {"core_clock": "500e6", "axi0_port": "Sram", "axi1_port": "Dram"}
        for memory, speed, burst, reads, writes in (
            ("Sram", 1.0, 32, 16, 16),
            ("Dram", bus / _VELA_PORT_BYTES, BURST_BEATS * bus, 24, 12),
        ):
            facts = {"clock_scale": speed, "burst_length": burst, "max_reads": reads}
            facts |= {"max_writes": writes, "read_latency": dram.latency}
            facts |= {"write_latency": dram.latency}
            system |= {f"{memory}_{key}": str(value) for key, value in facts.items()}
        system["Dram_ports_used"] = "1"
        mode = {"const_mem_area": "Axi1", "arena_mem_area": "Axi1", "cache_mem_area": "Axi0"}
        mode["arena_cache_size"] = str(416 * 1024)
        with tempfile.TemporaryDirectory() as folder:
            settings = Path(folder, "system.ini")
            _write_ini(settings, {"System_Config.Near": system, "Memory_Mode.Near": mode})
            usage = measure(
                *(self.python.with_name("vela"), model, "--output-dir", folder),
                *("--accelerator-config", f"ethos-{npu}-256", "--config", settings),
                *("--system-config", "Near", "--memory-mode", "Near"),
            )
            with next(Path(folder).glob("*summary*.csv")).open() as summary:
                return round(float(next(csv.DictReader(summary))["cycles_total"])), usage

    def scale_sim(self, convolution: Convolution) -> tuple[int, Usage]:
        """Its weight-stationary cycles, with no trace files, and what finding them took."""
        array = {"ArrayHeight": _DEFAULT.gemm.block_in, "ArrayWidth": _DEFAULT.gemm.block_out}
        sizes = {"IfmapSramSzkB": 256, "FilterSramSzkB": 128, "OfmapSramSzkB": 32}
        offsets = {"IfmapOffset": 0, "FilterOffset": 10**7, "OfmapOffset": 2 * 10**7}
        rest = {"Dataflow": "ws", "ReadRequestBuffer": 32, "WriteRequestBuffer": 32}
        banks = {
            "CustomLayout": False,
            "SRAMBankBandwidth": 16,
            "SRAMBankNum": 1,
            "SRAMBankPort": 2,
        }
        sections: dict[str, Mapping[str, object]] = {
            "general": {"run_name": "layer"},
            "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
            "architecture_presets": {**array, **sizes, **offsets, **rest},
            "layout": {
                f"{side}{key}": v for side in ("Ifmap", "Filter") for key, v in banks.items()
            },
            "sparsity": {"SparsitySupport": False},
        }
        with tempfile.TemporaryDirectory() as folder:
            settings, layer, layout = (Path(folder, n) for n in ("a.cfg", "a.csv", "layout.csv"))
            _write_ini(settings, sections)
            layer.write_text(convolution.topology)
            layout.write_text("Layer,\n")
            script = (
                "import sys; from scalesim.scale_sim import scalesim; _, c, t, l, o = sys.argv; "
                "scalesim(True, False, config=c, topology=t, layout=l).run_scale(o)"
            )
            usage = measure(self.python, "-c", script, settings, layer, layout, folder)
            with next(Path(folder).rglob("COMPUTE_REPORT.csv")).open() as report:
                row = next(csv.DictReader(report, skipinitialspace=True))
            return int(row["Total Cycles"]), usage


def _write_ini(path: Path, sections: Mapping[str, Mapping[str, object]]) -> None:
    settings = configparser.ConfigParser()
    settings.optionxform = str  # Vela's keys are case-sensitive
    settings.read_dict(sections)
    with path.open("w") as file:
        settings.write(file, space_around_delimiters=False)
