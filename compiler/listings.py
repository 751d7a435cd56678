"""A compiled program as text."""

from tilewright.accel.assembly import to_text
from tilewright.compiler.program import HostCall, Program


def kernels_text(program: Program) -> str:
    return "\n\n".join(f"# {_one_line(layer.name)}\n{layer.kernel}" for layer in program.layers)


def assembly_text(program: Program) -> str:
    lines = []
    for step in program.steps:
        if isinstance(step, HostCall):
            lines.append(f"# on the host: {_one_line(step.layer.name)}")
            continue
        lines.append(f"# program at {step.entry:#x}")
        for layer, positions in step.layers:
            lines.append(f"# {_one_line(layer.name)}")
            lines += (to_text(step.instructions[at], program.config) for at in positions)
    return "\n".join(lines)


def _one_line(name: str) -> str:
    return "".join(character if character.isprintable() else " " for character in name)
