import ctypes
import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from support import caches
from support.alignment import unaligned_accesses
from support.board import export_driver
from support.shared import model_file, shared
from tilewright.accel.codec import decode
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.host.codegen.modules import Module
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.host.cross import cpu_for_triple
from tilewright.compiler.host.cross.strict_alignment import memory_functions
from tilewright.compiler.host.loader import Library
from tilewright.compiler.ops.arithmetic import Requantization
from tilewright.compiler.ops.elementwise import Unary
from tilewright.compiler.ops.movement import Gather, Slice
from tilewright.compiler.ops.nn import MatMul
from tilewright.compiler.ops.quantized import QuantizedMatMul
from tilewright.sim.function import execute_program

# It runs samples from stdin to stdout, and exits with what the model returned, negated.
MAIN = """
#include <stdio.h>
#include "net.h"
static _Alignas(NET_MEMORY_ALIGNMENT) char memory[NET_MEMORY_BYTES];
static INPUT x[NET_INPUT0_ELEMENTS];
static OUTPUT y[NET_OUTPUT0_ELEMENTS];
int main(void) {
  while (fread(x, sizeof x, 1, stdin)) {
    int result = net_run(x, y, memory);
    if (result) return -result;
    fwrite(y, sizeof y, 1, stdout);
  }
  return 0;
}
"""

# There is no 32-bit RISC-V C library to link with, so this brings what it needs of one.
BARE_MAIN = """
#include "net.h"
static _Alignas(NET_MEMORY_ALIGNMENT) char memory[NET_MEMORY_BYTES];
static int8_t x[NET_INPUT0_ELEMENTS], y[NET_OUTPUT0_ELEMENTS];
void *memcpy(char *to, const char *from, unsigned n) { while (n--) to[n] = from[n]; return to; }
void *memset(char *to, int value, unsigned n) { while (n--) to[n] = value; return to; }
static long linux_call(long number, long a, void *b, long c) {
  register long a0 asm("a0") = a, a1 asm("a1") = (long)b, a2 asm("a2") = c, a7 asm("a7") = number;
  asm volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
  return a0;
}
enum { READ = 63, WRITE = 64, EXIT = 93 };
void _start(void) {
  while (linux_call(READ, 0, x, sizeof x) == sizeof x && !net_run(x, y, memory))
    linux_call(WRITE, 1, y, sizeof y);
  linux_call(EXIT, 0, 0, 0);
}
"""

# The real driver, on registers whose start bit hands the memory to the test to be simulated.
ACCELERATED_MAIN = """
#include <stdio.h>
#include "net.h"
static _Alignas(NET_MEMORY_ALIGNMENT) char memory[NET_MEMORY_BYTES];
static uint32_t registers[1024] = {[TW_REG_IDENTITY / 4] = TW_IDENTITY,
                                   [TW_REG_ISA_VERSION / 4] = TW_ISA_VERSION,
                                   [TW_REG_FINGERPRINT / 4] = TW_FINGERPRINT};
static void store(uint32_t offset, uint32_t value) {
  registers[offset / 4] = value;
  if (offset != TW_REG_CONTROL || !(value & TW_CONTROL_START)) return;
  uint32_t request[] = {registers[TW_REG_DRAM_BASE / 4], registers[TW_REG_ENTRY / 4],
                        sizeof memory};
  fwrite(request, sizeof request, 1, stdout);
  fwrite(memory, sizeof memory, 1, stdout);
  fflush(stdout);
  if (fread(memory, sizeof memory, 1, stdin)) registers[TW_REG_STATUS / 4] = TW_STATUS_DONE;
}
#define TW_LOAD(device, offset) ((device)[(offset) / 4])
#define TW_STORE(device, offset, value) store(offset, value)
#include "tilewright.c"
int main(void) {
  int8_t x[NET_INPUT0_ELEMENTS], y[NET_OUTPUT0_ELEMENTS];
  net_load(memory);
  if (!fread(x, sizeof x, 1, stdin)) return 1;
  if (net_run(x, y, memory, registers, 0x80000001u) != TW_MISALIGNED) return 2;
  if (net_run(x, y, memory, registers, 0x80000000u)) return 3;
  return !fwrite(y, sizeof y, 1, stderr);
}
"""

CACHE_MAIN = """
int main(void) {
  enum { STEPS = 7 };
  int8_t rows[STEPS][NET_INPUT0_ELEMENTS];
  int32_t at[STEPS], y[STEPS][NET_OUTPUT0_ELEMENTS];
  net_load(memory);
  if (!fread(rows, sizeof rows, 1, stdin) || !fread(at, sizeof at, 1, stdin)) return 1;
  for (int i = 0; i < STEPS; i++)
    if (net_run(rows[i], &at[i], y[i], memory, registers, 0x80000000u)) return 2;
  return !fwrite(y, sizeof y, 1, stderr);
}
"""


def build(folder, architecture, main, *flags):
    """The command that runs a C program linked with `net.o`."""
    compiler, emulator = f"{architecture.replace('32', '64')}-linux-gnu-gcc", f"qemu-{architecture}"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"needs {compiler} and {emulator}")
    (folder / "main.c").write_text(main)
    command = [compiler, "-static", "-Wall", "-Werror", "main.c", "net.o", "-o", "main", *flags]
    subprocess.run(command, cwd=folder, check=True)
    return [emulator, folder / "main"]


def resnet8_samples(count):
    expected = np.load(shared("models/resnet8/expected.npz"))
    return np.load(shared("models/resnet8/input.npy"))[:count], next(iter(expected.values()))[
        :count
    ]


def run_cli(*arguments):
    command = [sys.executable, "-m", "tilewright", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("architecture", ["riscv64", "aarch64"])
def test_resnet8_gives_the_expected_bits_under_emulation(architecture, tmp_path):
    options = ["--device", "host", "--triple", f"{architecture}-linux-gnu"]
    done = run_cli("compile", model_file("resnet8"), "-o", tmp_path / "net.o", *options)
    assert done.returncode == 0 and "net.h" in done.stdout, done.stderr
    command = build(tmp_path, architecture, MAIN, "-DINPUT=int8_t", "-DOUTPUT=int8_t", "-lm")
    samples, expected = resnet8_samples(3)
    assert subprocess.check_output(command, input=samples.tobytes()) == expected.tobytes()


def test_a_32_bit_microcontroller_gives_the_product_of_numpy(tmp_path):
    rng, builder = np.random.default_rng(0), GraphBuilder("dense")
    x, weights = rng.integers(-128, 128, (2, 21, 37), np.int8)
    records = (np.full(21, value, np.int32) for value in (100, 2**30, 39))
    dense = QuantizedMatMul(output=Requantization(rounding=Rounding.AWAY))
    constants = map(builder.constant, (weights, *records))
    builder.output("y", builder.apply(dense, builder.input("x", x.shape, "int8"), *constants))
    tw.compile(builder.build(), device="host").save_object(tmp_path / "net.o", "riscv32-none-elf")
    flags = "-march=rv32imac", "-mabi=ilp32", "-nostdlib", "-ffreestanding", "-mno-relax"
    command = build(tmp_path, "riscv32", BARE_MAIN, *flags, "-Wl,--no-relax")
    scaled = (x.astype(np.int64) @ weights.T + 100) / 512
    expected = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -128, 127).astype(np.int8)
    assert subprocess.check_output(command, input=x.tobytes()) == expected.tobytes()


@pytest.mark.parametrize("architecture", ["riscv64", "aarch64"])
def test_floats_match_numpy_and_a_bad_index_is_returned(architecture, tmp_path):
    rng, builder = np.random.default_rng(0), GraphBuilder("embedding")
    table, weights = rng.standard_normal((2, 30, 40), np.float32) / 4
    rows = builder.apply(Gather(), builder.constant(table), builder.input("a */ b", (9,), "int32"))
    product = builder.apply(MatMul(), rows, builder.constant(weights))
    builder.output("y", builder.apply(Unary("tanh"), product))
    module = tw.compile(builder.build(), device="host")
    module.save_object(tmp_path / "net.o", f"{architecture}-unknown-linux-gnu")
    command = build(tmp_path, architecture, MAIN, "-DINPUT=int32_t", "-DOUTPUT=float", "-lm")
    indices = np.arange(9, dtype=np.int32) * 3
    done = subprocess.run(command, input=np.stack([indices, indices + 9]).tobytes(), stdout=-1)
    expected = np.tanh(table[indices] @ weights.T)
    np.testing.assert_allclose(np.frombuffer(done.stdout, np.float32), expected.ravel(), atol=1e-5)
    assert done.returncode == 100


@pytest.fixture
def drive(tmp_path):
    """Runs a module from C, simulates each of its launches, and gives what it wrote to stderr."""

    def run(module, main, given):
        module.save_object(tmp_path / "net.o", "riscv64-linux-gnu")
        export_driver(module.config, tmp_path)
        command, config = build(tmp_path, "riscv64", main, "-lm"), module.config
        with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1) as host:
            host.stdin.write(given)
            host.stdin.flush()
            while request := host.stdout.read(12):
                base, entry, size = np.frombuffer(request, np.uint32).tolist()
                assert base == 0x80000000
                dram = np.frombuffer(host.stdout.read(size), np.uint8).copy()
                execute_program(decode(dram[entry:].tobytes(), config), config, dram)
                host.stdin.write(dram.tobytes())
                host.stdin.flush()
            written = host.stderr.read()
            assert host.wait() == 0
            return written

    return run


def test_host_layers_drive_the_accelerator_through_its_c_driver(drive):
    sample, expected = resnet8_samples(1)
    written = drive(tw.compile(model_file("resnet8")), ACCELERATED_MAIN, sample.tobytes())
    assert written == expected.tobytes()


def test_c_writes_each_step_into_its_slot_of_a_cache(drive):
    module, given = tw.compile(caches.cached(1, "product")), caches.steps(1)
    assert module.program.segments[0].patches
    main = ACCELERATED_MAIN[: ACCELERATED_MAIN.index("int main")] + CACHE_MAIN
    written = drive(module, main, given["rows"].tobytes() + given["at"].tobytes())
    assert written == caches.by_numpy(given, "product").tobytes()


@pytest.mark.parametrize(
    ("triple", "abi"),
    [
        ("riscv64", "lp64d"),
        ("riscv64imac-unknown-none-elf", "lp64"),
        ("riscv32-linux-gnu", "ilp32d"),
        ("riscv32-unknown-elf", "ilp32"),
        ("riscv32imafc-none-elf", "ilp32f"),
        ("riscv32i", "ilp32"),
        ("aarch64-none-elf", ""),
        ("x86_64-pc-linux-musl", ""),
    ],
)
def test_every_form_of_triple_compiles(triple, abi, tmp_path):
    assert cpu_for_triple(triple).abi == abi
    header = tw.compile("matmul:9x20x31", device="host").save_object(tmp_path / "2 x.o", triple)
    assert (tmp_path / "2 x.o").read_bytes().startswith(b"\x7fELF")
    assert "int32_t model_2_x_run(const int8_t *input0, int8_t *output0," in header.read_text()


@pytest.mark.parametrize("triple", ["", "pdp11", "riscv64-apple-darwin", "aarch64_be", "riscv32id"])
def test_an_unknown_triple_is_an_error(triple):
    with pytest.raises(tw.TilewrightError, match=f"unknown triple '{triple}'. Give riscv64"):
        cpu_for_triple(triple)


@pytest.mark.parametrize(
    ("name", "triple", "message"),
    [("net.o", "mips", "unknown triple 'mips'"), ("net.h", "riscv64", "must end in .o")],
)
def test_the_command_refuses_before_it_writes(name, triple, message, tmp_path):
    done = run_cli("compile", "resnet8", "-o", tmp_path / name, "--triple", triple)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in " ".join(done.stderr.split())


def test_c_keeps_state_between_runs_until_it_is_reset(tmp_path):
    builder = GraphBuilder("sum")
    x, total = builder.input("x", (3,), "int32"), builder.state("total", np.int32([10, 20, 30]))
    builder.update(total, builder.apply(tw.graph.op("add"), total, x))
    builder.output("y", total)
    tw.compile(builder.build(), device="host").save_object(tmp_path / "net.o", "riscv64-linux-gnu")
    main = MAIN.replace("    int result", "    if (x[0] < 0) net_reset(memory);\n    int result")
    command = build(tmp_path, "riscv64", main, "-DINPUT=int32_t", "-DOUTPUT=int32_t")
    steps = np.int32([[-1, 1, 1], [2, 2, 2], [3, 3, 3], [-1, 5, 5], [0, 0, 0]])
    done = subprocess.run(command, input=steps.tobytes(), capture_output=True, check=True)
    expected = [[10, 20, 30], [9, 21, 31], [11, 23, 33], [10, 20, 30], [9, 25, 35]]
    assert np.frombuffer(done.stdout, np.int32).reshape(-1, 3).tolist() == expected


def tool_output(tool, *arguments):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    return subprocess.check_output([tool, *arguments], text=True)


def sum_of_odd_slices():
    builder = GraphBuilder("slices")
    x = builder.input("x", (101, 203), "int8")
    left, right = (builder.apply(Slice((0, n), (101, 192)), x) for n in (1, 6))
    builder.output("y", builder.apply(tw.graph.op("add"), left, right))
    return builder.build()


@pytest.mark.parametrize(
    ("triple", "is_strict"), [("aarch64-none-elf", True), ("aarch64-linux-gnu", False)]
)
def test_bare_metal_aarch64_makes_no_unaligned_access(tmp_path, triple, is_strict):
    tw.compile(sum_of_odd_slices(), device="host").save_object(tmp_path / "net.o", triple)
    needs = tool_output("aarch64-linux-gnu-nm", "-u", tmp_path / "net.o")
    assert ("memcpy" not in needs) == is_strict
    x = np.random.default_rng(0).integers(-128, 128, (101, 203), np.int8)
    _, program = build(tmp_path, "aarch64", MAIN, "-DINPUT=int8_t", "-DOUTPUT=int8_t")
    written, unaligned = unaligned_accesses(program, r"(net|tilewright)_\w+|memcpy", x.tobytes())
    assert written == (x[:, 1:193] + x[:, 6:198]).tobytes()
    assert (not unaligned) == is_strict


def test_aarch64_under_linux_is_strict_in_memory_that_the_accelerator_shares(tmp_path):
    tw.compile("matmul:9x20x31").save_object(tmp_path / "net.o", "aarch64-linux-gnu")
    needs = tool_output("aarch64-linux-gnu-nm", "-u", "-j", tmp_path / "net.o").split()
    assert needs and all(name.startswith("tw_") for name in needs)


def test_the_strict_memory_functions_are_those_of_c():
    text, names = memory_functions().replace("@mem", "@own_"), ("own_cpy", "own_move", "own_set")
    library = Library(Module(text, names), Cpu.native(), optimize=False)
    prototype = ctypes.CFUNCTYPE(*[ctypes.c_size_t] * 4)
    copy, move, fill = (prototype(library.address(name)) for name in names)
    for target, source, size in itertools.product((0, 3, 8), (0, 5, 16), (0, 7, 8, 29)):
        data = np.arange(128, dtype=np.uint8)
        at, expected = data.ctypes.data, data.copy()
        assert move(at + target, at + source, size) == at + target
        expected[target:][:size] = expected[source:][:size].copy()
        copy(at + 48 + target, at + source, size)
        expected[48 + target :][:size] = expected[source:][:size]
        fill(at + 88 + target, 0x1F3, size)
        expected[88 + target :][:size] = 0xF3
        np.testing.assert_array_equal(data, expected)


def test_an_accelerated_model_in_place_links_into_bare_metal_firmware(tmp_path):
    module = tw.compile("matmul:9x20x31", "tiny")
    module.save_object(tmp_path / "net.o", "riscv32im-none-elf", in_place=True)
    export_driver(module.config, tmp_path)
    main = (
        BARE_MAIN[: BARE_MAIN.index("void _start")]
        + """
    static uint32_t no_accelerator[1024];
    void _start(void) {
      net_load(net_memory);
      linux_call(EXIT, -net_run(x, y, net_memory, no_accelerator, (uintptr_t)net_memory), 0, 0);
    }"""
    )
    flags = "-march=rv32im", "-mabi=ilp32", "-nostdlib", "-ffreestanding", "-mno-relax"
    command = build(
        tmp_path, "riscv32", main, "tilewright.c", *flags, "-Wl,--no-relax", "-Wno-unused"
    )
    assert subprocess.run(command).returncode == 4  # TW_WRONG_HARDWARE, negated
