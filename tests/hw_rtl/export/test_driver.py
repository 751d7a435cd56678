"""Compiled models and the C driver, on the RTL. `released/` is as the first release wrote it."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import caches
from support.board import (
    BUS_ADDRESS,
    UNTOUCHED,
    Board,
    build_library,
    export_driver,
    install,
    power_on,
    save_for_this_machine,
)
from support.eda import require_compiler
from support.networks import Network
from support.programs import run_program
from tilewright.compiler.ops.elementwise import Dequantize, Quantize
from tilewright.hw_rtl.bench import RtlFault
from tilewright.hw_rtl.registers import CONSTANTS, REGISTERS

pytestmark = pytest.mark.filterwarnings("error")  # ctypes turns an error in a hook into a warning

TINY = tw.Config.load("tiny")
OTHER = TINY.override({"sram.weight_kib": 64})
RELEASED = Path(__file__).with_name("released")
OK, ABORTED, BUSY, IDLE, WRONG_HARDWARE, TIMEOUT = 0, 3, -1, -2, -4, -5
SAMPLES = np.random.default_rng(0).integers(-128, 128, (3, 5, 30), np.int8)
MANY = 10**6


def two_launches():
    """Dense layers, with a change of scale in float on the host after each."""
    net = Network(SAMPLES[0].shape)
    x = net.input
    for channels in (40, 21):
        real = net.builder.apply(Dequantize(1 / 16), net.dense(x, channels))
        x = net.builder.apply(Quantize(1 / 8, 3), real)
    return net.build(x)


@pytest.fixture(scope="module")
def module():
    compiled = tw.compile(two_launches(), TINY)
    assert [layer.device for layer in compiled.program.layers] == ["accel", "host"] * 2
    return compiled


@pytest.fixture(scope="module")
def expected():
    on_host = tw.compile(two_launches(), device="host")
    return [on_host.run(sample).outputs["y0"].tolist() for sample in SAMPLES]


@pytest.fixture
def board(module, tmp_path):
    return Board(module, tmp_path).load()


def gives(returned, expected):
    result, outputs = returned
    return (result, outputs.tolist()) == (OK, expected)


def fails(returned, expected_result):
    result, outputs = returned
    return result == expected_result and (outputs.view(np.uint8) == UNTOUCHED).all()


@pytest.mark.parametrize("driver", [TINY, OTHER], ids=["hardware's driver", "model's driver"])
def test_hardware_with_other_weight_memory_gives_an_error_code_and_no_outputs(driver, tmp_path):
    board = Board(tw.compile(two_launches(), OTHER), tmp_path, TINY, driver).load()
    before = board.cache.seen.copy()
    assert fails(board.run(SAMPLES[0]), WRONG_HARDWARE)
    assert board.start(SAMPLES[0]) == WRONG_HARDWARE
    assert fails(board.wait(MANY), IDLE)
    assert board.stores == [] and (board.cache.seen == before).all()


def test_a_bare_start_checks_the_drivers_fingerprint_and_a_model_its_own(
    module, expected, tmp_path
):
    board = Board(module, tmp_path, TINY, driver=OTHER).load()
    assert board.c.tw_start(None, 0, 0) == WRONG_HARDWARE
    assert gives(board.run(SAMPLES[0]), expected[0])


def test_released_hardware_which_reads_zero_there_is_refused(board):
    for names in [CONSTANTS, *([name] for name in CONSTANTS)]:
        board.registers = dict.fromkeys(names, 0)
        assert fails(board.run(SAMPLES[0]), WRONG_HARDWARE)


@pytest.mark.parametrize("line_bytes", [16, 128])
def test_the_cache_hooks_suffice_and_cover_only_tensors(module, expected, tmp_path, line_bytes):
    board = Board(module, tmp_path, line_bytes=line_bytes).load()
    for sample, outputs in zip(SAMPLES, expected, strict=True):
        board.cache.cleaned, board.cache.invalidated = [], []
        assert gives(board.run(sample), outputs)
    hidden, last = 5 * 40, 5 * 21
    assert sum(map(len, board.cache.cleaned)) <= sample.size + hidden + last
    assert sum(map(len, board.cache.invalidated)) <= sample.size + 2 * (hidden + last)


@pytest.mark.parametrize("hook", ["clean", "invalidate"])
def test_without_either_hook_that_cache_gives_wrong_outputs(board, expected, hook):
    setattr(board.cache, hook, lambda address, size: None)
    assert not gives(board.run(SAMPLES[0]), expected[0])


@pytest.mark.parametrize("reader", ["product", "sum"])
def test_state_and_patched_addresses_pass_the_cache(reader, tmp_path):
    board, given = Board(tw.compile(caches.cached(1, reader), TINY), tmp_path), caches.steps(1)
    board.load()
    for _ in range(2):
        runs = [board.run(*step) for step in zip(given["rows"], given["at"], strict=True)]
        assert {result for result, _ in runs} == {OK}
        outputs = np.concatenate([y for _, y in runs])
        np.testing.assert_array_equal(outputs, caches.by_numpy(given, reader))
        board.c.net_reset(board.memory)


def test_start_returns_at_once_and_wait_can_be_resumed(board, expected):
    assert fails(board.wait(MANY), IDLE)
    assert board.start(SAMPLES[0]) == OK
    assert board.start(SAMPLES[1]) == BUSY
    calls = 0
    while fails(returned := board.wait(5), BUSY):
        calls += 1
    assert gives(returned, expected[0]) and calls > 2
    assert fails(board.wait(MANY), IDLE)


def test_wait_does_not_take_another_programs_end_for_its_own(board, module):
    assert board.start(SAMPLES[0]) == board.c.tw_abort(None) == OK
    other_entry = module.program.segments[1].entry
    assert board.c.tw_start(None, ctypes.c_uint32(BUS_ADDRESS), other_entry) == OK
    assert board.c.tw_wait(None, MANY) == OK
    assert fails(board.wait(MANY), IDLE)


def test_after_an_abort_or_a_timeout_the_next_run_is_right(board, expected):
    assert board.start(SAMPLES[0]) == OK
    assert fails(board.wait(40), BUSY)
    assert board.c.tw_abort(None) == OK
    assert fails(board.wait(MANY), ABORTED)
    assert gives(board.run(SAMPLES[1]), expected[1])

    timeout_polls = ctypes.c_uint32.in_dll(board.c, "timeout_polls")
    timeout_polls.value = 40
    assert fails(board.run(SAMPLES[0]), TIMEOUT)
    assert board.c.tw_poll(None) == ABORTED
    timeout_polls.value = MANY
    assert gives(board.run(SAMPLES[2]), expected[2])


def test_weights_in_place_are_stored_once_and_never_copied(module, expected, tmp_path):
    board = Board(module, tmp_path, in_place=True)
    weights = max(module.program.contents.values(), key=lambda array: array.nbytes).tobytes()
    assert (tmp_path / "net.o").read_bytes().count(weights) == 1
    own = np.ctypeslib.as_array((ctypes.c_uint8 * board.memory_bytes).in_dll(board.c, "net_memory"))
    assert own.ctypes.data % 4096 == 0 and weights in own.tobytes()
    assert gives(board.load(own).run(SAMPLES[0]), expected[0])
    assert gives(board.load().run(SAMPLES[1]), expected[1])  # Any other memory gets a copy.


def test_in_place_needs_a_triple(cli, tmp_path):
    status, _, error = cli("compile", "matmul:4x8x8", "-o", tmp_path / "net.twm", "--in-place")
    assert status == 2 and "needs --triple" in error


def test_an_object_may_not_take_the_drivers_name(module, tmp_path):
    with pytest.raises(tw.TilewrightError, match="would define tw_start"):
        module.save_object(tmp_path / "tw.o", "riscv32-none-elf")


RELEASED_PROGRAM = """
#include <stdint.h>
uint32_t (*load)(uint32_t);
void (*store)(uint32_t, uint32_t), (*attach)(void *, uint32_t);
#define TW_LOAD(device, offset) ((void)(device), load(offset))
#define TW_STORE(device, offset, value) ((void)(device), store(offset, value))
#include "tilewright.c"
#include "net.h"
static char memory[NET_MEMORY_BYTES] __attribute__((aligned(NET_MEMORY_ALIGNMENT)));

int infer(const int8_t *x, int8_t *y) {
  tw_device device = 0;
  attach(memory, sizeof memory);
  net_load(memory);
  tw_enable_interrupt(device, 1);
  if (net_run(x, y, memory, device, 0x7001) != TW_MISALIGNED) return 1;
  if (net_run(x, y, memory, device, 0x7000) != TW_OK || tw_poll(device) != TW_OK) return 2;
  if (tw_start(device, 0x7000, tw_read(device, TW_REG_ENTRY)) != TW_OK) return 3;
  if (tw_wait(device, 1) != TW_BUSY || tw_wait(device, 100000) != TW_OK) return 4;
  tw_clear(device);
  return tw_poll(device) == TW_IDLE && tw_read(device, TW_REG_CYCLES) ? 0 : 5;
}
"""


def test_a_program_for_the_released_interface_builds_and_runs(module, expected, tmp_path):
    for name in ("tilewright.h", "tilewright.c", "net.h"):
        shutil.copy(RELEASED / name, tmp_path)
    (tmp_path / "released.c").write_text(RELEASED_PROGRAM)
    subprocess.run(
        [*require_compiler(), "-xc", "-Werror", "-c", "released.c"], cwd=tmp_path, check=True
    )

    save_for_this_machine(module, tmp_path)
    export_driver(TINY, tmp_path / "export")
    shutil.copytree(tmp_path / "export", tmp_path, dirs_exist_ok=True)
    program, design = build_library(tmp_path, RELEASED_PROGRAM), power_on(TINY)
    names, word = {each.offset: name for name, each in REGISTERS.items()}, ctypes.c_uint32
    hooks = {
        "load": ctypes.CFUNCTYPE(word, word)(lambda at: design.read(names[at])),
        "store": ctypes.CFUNCTYPE(None, word, word)(lambda at, v: design.write(names[at], v)),
        "attach": ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint8), word)(
            lambda memory, size: design.attach(np.ctypeslib.as_array(memory, [size]), 0x7000)
        ),
    }
    install(program, hooks)
    outputs = np.zeros((5, 21), np.int8)
    assert gives((program.infer(SAMPLES[0].ctypes, outputs.ctypes), outputs), expected[0])


def test_every_released_constant_keeps_its_value(tmp_path):
    def constants(header):
        found = re.findall(r"(TW_\w+)(?: +| = )(-?\d\w*)", header.read_text())
        return {pair for pair in found if pair[0] != "TW_ISA_VERSION"}

    export_driver(TINY, tmp_path)
    released = constants(RELEASED / "tilewright.h")
    assert len(released) > 50 and released < constants(tmp_path / "tilewright.h")


@pytest.mark.parametrize("released", [["net.h"], ["tilewright.h", "tilewright.c"]])
def test_a_model_and_a_driver_of_different_releases_do_not_build(module, tmp_path, released):
    export_driver(TINY, tmp_path)
    save_for_this_machine(module, tmp_path)
    for name in released:
        shutil.copy(RELEASED / name, tmp_path)
    with pytest.raises(subprocess.CalledProcessError) as failed:
        build_library(tmp_path, RELEASED_PROGRAM)
    assert "are for different versions of the accelerator" in failed.value.stderr


def test_released_code_which_checks_nothing_is_illegal_on_this_hardware():
    dram = np.zeros(4096, np.uint8)
    code = bytes.fromhex((RELEASED / "code.hex").read_text())
    dram.data[2048 : 2048 + len(code)] = code
    with pytest.raises(RtlFault, match="is illegal"):
        run_program(TINY, dram, 2048)


@pytest.mark.parametrize(
    ("compiler", "flags", "before_start", "after_wait"),
    [
        ("riscv64-linux-gnu-gcc", ["-march=rv32im", "-mabi=ilp32"], "fence w,o", "fence i,r"),
        ("aarch64-linux-gnu-gcc", [], "dmb oshst", "dmb oshld"),
    ],
)
def test_the_driver_is_freestanding_and_orders_registers(
    tmp_path, compiler, flags, before_start, after_wait
):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    export_driver(TINY, tmp_path)
    command = [compiler, *flags, "-std=c99", "-O2", "-ffreestanding", "-Wall", "-Wextra", "-Werror"]
    subprocess.run([*command, "-S", "tilewright.c"], cwd=tmp_path, check=True)
    text = (tmp_path / "tilewright.s").read_text()
    bodies = dict(re.findall(r"^(tw_\w+):(.*?)\.size", text, re.M | re.S))
    stores_after_it = re.findall(r"\b(?:sw|str)\s", bodies["tw_model_start"].split(before_start)[1])
    assert len(stores_after_it) == 1 and after_wait in bodies["tw_poll"]
    assert all(name.startswith("tw_") for name in re.findall(r"\s(?:call|tail|bl)\s+(\w+)", text))
