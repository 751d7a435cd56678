"""Finding unaligned accesses on AArch64, which QEMU's user mode lets through."""

import re
import subprocess

_ACCESS = re.compile(r"^ *(\w+):\t\w+ \t((?:ld|st)\w+)\t(.*?)\[(x\d+)(?:, (.*?))?\]", re.M)
_BYTES = {"b": 1, "h": 2, "w": 4, "s": 4, "x": 8, "d": 8, "q": 16}


def unaligned_accesses(program, functions, given):
    """Runs a static program on `given`. Gives its output, and the instructions of these functions
    that made an access which is not a multiple of its size."""
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", program], text=True)
    bodies = re.findall(r"^\w+ <(\S+)>:\n(.*?)\n\n", listing, re.M | re.S)
    code = "\n".join(body for name, body in bodies if re.fullmatch(functions, name))
    wide = {int(found[1], 16): found for found in _ACCESS.finditer(code) if _size(found) > 1}
    log = program.with_suffix(".log")
    help_text = subprocess.run(["qemu-aarch64", "-h"], capture_output=True, text=True).stdout
    stepping = "-one-insn-per-tb" if "-one-insn-per-tb" in help_text else "-singlestep"
    options = ["-d", "cpu,nochain", "-D", log, "-dfilter", ",".join(f"{at:#x}+4" for at in wide)]
    output = subprocess.check_output(["qemu-aarch64", stepping, *options, program], input=given)
    unaligned, states = set(), log.read_text().split("PC=")[1:]
    assert states
    for state in states:
        access = wide[int(state[:16], 16)]
        registers = {int(n): int(value, 16) for n, value in re.findall(r"X(\d\d)=(\w+)", state)}
        if _address(access, registers) % _size(access):
            unaligned.add(access[0])
    return output, unaligned


def _size(access):
    """Of one element, for a list of vector registers."""
    mnemonic, operands = access[2], access[3]
    if element := re.match(r"\{v\d+\.\d*(\w)", operands):
        return _BYTES[element[1]]
    return _BYTES[mnemonic[-1] if mnemonic[-1] in "bhw" else operands[0]]


def _address(access, registers):
    base, offset = registers[int(access[4][1:])], access[5] or "#0"
    if offset.startswith("#"):
        return base + int(offset[1:], 0)
    index, shift = re.fullmatch(r"[xw](\d+)(?:, \w+(?: #(\d))?)?", offset).groups()
    return base + (registers[int(index)] << int(shift or 0))
