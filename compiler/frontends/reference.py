"""The reference page of operators, from the front ends' own tables.

python -m tilewright.compiler.frontends.reference > docs/operators.md
"""

import sys

from tilewright.compiler.frontends import onnx, tflite, torch

_INTRODUCTION = """\
# Supported operators

This page is generated: `python -m tilewright.compiler.frontends.reference > docs/operators.md`.
[Models](models.md) gives the types and attributes that are refused, and what runs where. PyTorch's
names are ATen's and PT2E's, and each covers its in-place form too.
"""


def reference_page() -> str:
    standard = [name for name in onnx.SUPPORTED_OPERATORS if "." not in name]

    def in_domain(domain: str) -> list[str]:
        names = (name.rpartition(".") for name in onnx.SUPPORTED_OPERATORS)
        return [name for own, _, name in names if own == domain]

    rows = {
        "TFLite": tflite.SUPPORTED_OPERATORS,
        "TFLite, on int16 activations": tflite.INT16_OPERATORS,
        "ONNX": standard,
        "ONNX, `com.microsoft`": in_domain("com.microsoft"),
        "QONNX": in_domain("qonnx.custom_op.general"),
        "PyTorch": torch.SUPPORTED_OPERATORS,
    }
    lines = [_INTRODUCTION, "| Format | Count | Operators |", "|---|---|---|"]
    for title, names in rows.items():
        lines.append(f"| {title} | {len(names)} | {', '.join(f'`{name}`' for name in names)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(reference_page().encode())
