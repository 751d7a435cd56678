"""Running a cross-compiled object under emulation."""

import shutil
import subprocess

import numpy as np
import pytest

C_TYPES = {"float32": "float", "int64": "int64_t"}


def run_standalone(module, architecture, folder, *inputs):
    """Every output of `net_run`, whole, for a module that is compiled for the host alone."""
    compiler, emulator = f"{architecture}-linux-gnu-gcc", f"qemu-{architecture}"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"needs {compiler} and {emulator}")
    module.save_object(folder / "net.o", f"{architecture}-linux-gnu")
    graph = module.source.graph
    given, taken = (
        {f"{role}{number}": port.value for number, port in enumerate(ports)}
        for role, ports in (("input", graph.inputs), ("output", graph.outputs))
    )
    arrays = given | taken
    lines = [
        "#include <stdio.h>",
        '#include "net.h"',
        "static _Alignas(NET_MEMORY_ALIGNMENT) char memory[NET_MEMORY_BYTES];",
        *(f"static {C_TYPES[v.dtype]} {n}[NET_{n.upper()}_ELEMENTS];" for n, v in arrays.items()),
        "int main(void) {",
        *(f"if (!fread({name}, sizeof {name}, 1, stdin)) return 1;" for name in given),
        f"if (net_run({', '.join(arrays)}, memory)) return 2;",
        *(f"fwrite({name}, sizeof {name}, 1, stdout);" for name in taken),
        "}",
    ]
    (folder / "main.c").write_text("\n".join(lines))
    command = [compiler, "-static", "-Wall", "-Werror", "main.c", "net.o", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    fed = b"".join(array.tobytes() for array in inputs)
    written, outputs = subprocess.check_output([emulator, folder / "main"], input=fed), []
    for value in taken.values():
        outputs.append(np.frombuffer(written[: value.size_bytes], value.dtype).reshape(value.shape))
        written = written[value.size_bytes :]
    return outputs
