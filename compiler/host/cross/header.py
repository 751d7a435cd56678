"""The C header of a cross-compiled program."""

import math
from pathlib import Path

from tilewright.accel.isa import ISA_VERSION
from tilewright.accel.machine import machine_of
from tilewright.accel.source_templates import source_templates
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.program import Program

FORMAT_VERSION = 1
BAD_INDEX = -100
"""Apart from every result of the accelerator's driver."""

_C_TYPES = {"bool": "uint8_t", "float32": "float", "float64": "double"}


def header_text(
    program: Program, prefix: str, cpu: Cpu, memory_bytes: int, alignment_bytes: int, in_place: bool
) -> str:
    identifiers = {port.name: f"output{n}" for n, (port, _) in enumerate(program.outputs)}
    ports = [
        {
            "role": role,
            "identifier": f"{role}{number}",
            # Names come from model files, and go into comments.
            "name": "".join(c if c.isalnum() or c in "_.:-" else "_" for c in port.name),
            "type": "const " * (role == "input")
            + _C_TYPES.get(port.value.dtype, f"{port.value.dtype}_t"),
            "shape": list(port.value.shape),
            "elements": math.prod(port.value.shape),
            "scale": port.scale,
            "length_of": [identifiers[name] for name in port.length_of],
            "zero_point": port.zero_point,
        }
        for role, bindings in (("input", program.inputs), ("output", program.outputs))
        for number, (port, _) in enumerate(bindings)
    ]
    template = source_templates(Path(__file__).parent).get_template("model.h.j2")
    text: str = template.render(
        prefix=prefix,
        cpu=cpu,
        ports=ports,
        has_state=bool(program.state),
        accelerated=bool(program.segments),
        memory_bytes=memory_bytes,
        alignment_bytes=alignment_bytes,
        in_place=in_place,
        fingerprint=machine_of(program.config).fingerprint_word,
        bad_index=BAD_INDEX,
        format_version=FORMAT_VERSION,
        isa_version=ISA_VERSION,
    )
    return text
