"""A reader's terminal, in which the blocks of one page of the manual run in turn."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from distributed import Client

from support.eda import require_tool
from support.exploring import free_address
from support.shared import model_file
from support.systems import require_system_tools

MODEL_FILES = {"model.tflite": "resnet8", "kws.tflite": "kws"}


class Session:
    """What a command leaves in the background lasts until the session is closed."""

    def __init__(self, folder):
        self.folder, self._groups = folder, []
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self._variables = os.environ | {"PATH": path, "COLUMNS": "80", "SCHEDULER": free_address()}

    def close(self):
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def output_of(self, *command):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self._variables, stdout=out, stderr=err,
                process_group=0,
            )  # fmt: skip
            self._groups.append(process.pid)
            process.wait()
            out.seek(0), err.seek(0)
            assert process.returncode == 0, f"{command[-1]}\n{out.read()}{err.read()}"
            return out.read()

    def run(self, language, code):
        """Gives what a block of `python`, `c` or `sh` prints."""
        for name in (name for name in MODEL_FILES if name in code):
            shutil.copyfile(model_file(MODEL_FILES[name]), self.folder / name)
        return {"python": self._python, "c": self._c, "sh": self._commands}[language](code)

    def _python(self, code):
        (self.folder / "snippet.py").write_text(code, encoding="utf-8")
        return self.output_of(sys.executable, "snippet.py")

    def _c(self, code):
        require_tool("riscv64-linux-gnu-gcc", "gcc-riscv64-linux-gnu")
        require_tool("qemu-riscv64", "qemu-user")
        (self.folder / "main.c").write_text(code, encoding="utf-8")
        self.output_of("riscv64-linux-gnu-gcc", "-static", "main.c", "net.o", "-lm", "-o", "main")
        return self.output_of("qemu-riscv64", "main")

    def _commands(self, code):
        if "make -C" in code:
            require_tool("verilator")
        if "tilewright soc" in code:
            require_system_tools(simulator=True)
        printed = self.output_of("bash", "-euc", code)
        if "dask scheduler" in code:
            Client(self._variables["SCHEDULER"], timeout=120, set_as_default=False).close()
        return printed
