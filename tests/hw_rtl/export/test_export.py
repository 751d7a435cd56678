import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

from support.eda import require_compiler, require_tool
from support.memory_systems import random_dram_keys
from support.programs import with_program
from tilewright.accel.assembly import parse
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.bench import Bench, choose_engine
from tilewright.hw_rtl.bench.build import library_file
from tilewright.hw_rtl.bench.library import Instance
from tilewright.hw_rtl.export import Image, Span, Step, export
from tilewright.hw_rtl.registers import REGISTERS, Fault
from tilewright.sim.timing import time_program

TINY = Config.load("tiny")
DOUBLE = """load length=90
    pool channels=90 output=200 multiplier=2 wait=load:1
    store dram=101 address=200 length=90 wait=compute:1
    end"""
ACROSS_BANKS = """load dram=2000 length=90
    load address=8192 length=8 rows=4 dram_row_stride=16384 row_stride=8
    store dram=16400 length=90 wait=load:2
    load address=8192 length=4 rows=12 dram_row_stride=2048 row_stride=8
    store dram=40000 length=20 rows=3 dram_row_stride=512 row_stride=20
    load address=8192 dram=40000 length=8 wait=store:1
    end"""
DRAM, ENTRY = with_program(parse(DOUBLE), TINY, np.zeros(256))


def doubling_step(first):
    values = np.arange(first, first + 90, dtype=np.int8)
    awkward_name = 'in "put" */\n\\'
    patches = (Span(awkward_name, 0, values.tobytes()),)
    return Step(ENTRY, patches, (Span("output", 101, (2 * values).tobytes()),))


IMAGE = Image(DRAM.tobytes(), (doubling_step(-60), doubling_step(-30)))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "a folder"
    export(TINY, folder, IMAGE)
    return folder


def make(folder, target):
    require_tool("make")
    return subprocess.run(["make", target], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("target", "tool"),
    [("icarus", "iverilog"), pytest.param("verilator", "verilator", marks=pytest.mark.full)],
)
def test_the_bench_passes_in_the_cycles_of_the_rtl_and_can_fail(exported, tmp_path, target, tool):
    require_tool(tool)
    folder = shutil.copytree(exported, tmp_path / "a copy")
    with Bench(TINY) as bench:
        cycles = 2 * bench.run(DRAM.copy(), ENTRY).trace.total_cycles
    passed = make(folder, target)
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert f"PASS: 180 bytes are right after {cycles} cycles" in passed.stdout

    expected = (folder / "expected.bin").read_bytes()
    for content, message in [
        (expected[:-1] + b"\x01", "FAIL: byte 190 is 0x76 and should be 0x01"),
        (expected[:-1], "FAIL: expected.bin should have 180 bytes"),
    ]:
        (folder / "expected.bin").write_bytes(content)
        failed = make(folder, target)
        assert failed.returncode != 0
        assert message in failed.stdout
        assert "PASS" not in failed.stdout


@pytest.mark.parametrize(
    ("standard", "seed", "target", "tool"),
    [
        ("lpddr4-3200", 0, "icarus", "iverilog"),
        pytest.param("sdr-100", 2, "icarus", "iverilog", marks=pytest.mark.full),
        pytest.param("ddr3-800", 3, "verilator", "verilator", marks=pytest.mark.full),
        pytest.param("ddr3-800", 1, "icarus", "iverilog", marks=pytest.mark.full),
    ],
)
def test_the_bench_s_banks_take_the_simulator_s_cycles(tmp_path, standard, seed, target, tool):
    require_tool(tool)
    config = TINY.override(random_dram_keys(np.random.default_rng(seed), standard))
    # Refreshes come often enough for so short a program to meet some.
    config = config.override({"dram.t_refi": 3 * config.dram.device.t_rfc + 200})
    program = parse(ACROSS_BANKS)
    dram, entry = with_program(program, config, np.arange(70_000).astype(np.uint8))
    step = Step(entry, expected=(Span("copy", 16_400, dram[2000:2090].tobytes()),))
    export(config, tmp_path, Image(dram.tobytes(), (step, step)))
    trace = time_program(program, config, entry)
    assert min(trace.banks.hits, trace.banks.misses, trace.banks.conflicts) > 0
    assert f"right after {2 * trace.total_cycles} cycles" in make(tmp_path, target).stdout


def test_verilator_lint_finds_nothing(exported):
    require_tool("verilator")
    subprocess.run(["verilator", "--lint-only", "tilewright.v"], cwd=exported, check=True)


def test_modules_have_plain_names_and_every_bus_port_an_interface(exported):
    verilog = (exported / "tilewright.v").read_text()
    top, *others = re.findall(r"^module ([^\s(]+)", verilog, re.M)
    assert top == "tilewright" and len(set(others)) == len(others) > 20
    assert all(re.fullmatch(r"tilewright_\w+", name) for name in others)

    def ports(module):
        body = re.search(rf"^module {module}\b.*?^endmodule", verilog, re.M | re.S)[0]
        return set(re.findall(r"^ *(input|output) (?:wire )?(?:\[.*\] )?(\w+)", body, re.M))

    assert ports("tilewright") == ports("tilewright_logic")
    tagged = re.findall(r'aximm:1.0 (\w+) (\w+)" \*\)\n.* (\w+),', verilog)
    assert all(port == f"{interface}_{signal.lower()}" for interface, signal, port in tagged)
    assert {port for *_, port in tagged} == {p for _, p in ports("tilewright") if "_axi" in p}


# Built from narrow cells with active-low enables, as a compiled SRAM would be.
MACRO = """
module sram_256x8 (input CLK, WEN, REN, input [7:0] WA, RA, D, output reg [7:0] Q);
  reg [7:0] cells[0:255];
  always @(posedge CLK) begin
    if (!WEN) cells[WA] <= D ^ FLAW;
    if (!REN) Q <= !WEN && WA == RA ? 8'hxx : cells[RA];
  end
endmodule

module tilewright_activation_ram (
    input clk, read_enable, input [7:0] write_enable, write_address, read_address,
    input [63:0] write_data, output [63:0] read_data);
  sram_256x8 lanes[7:0] (clk, ~write_enable, !read_enable, write_address, read_address,
                         write_data, read_data);
endmodule
"""


@pytest.mark.parametrize(
    ("flaw", "verdict"),
    [("0", "PASS"), pytest.param("1", "FAIL: byte 101", marks=pytest.mark.full)],
)
def test_a_ram_can_be_swapped_for_a_macro(exported, tmp_path, flaw, verdict):
    require_tool("iverilog")
    (tmp_path / "macro.v").write_text(MACRO.replace("FLAW", flaw))
    sources = ["testbench.v", "dram_model.v", "tilewright.v", tmp_path / "macro.v"]
    options = ["-DTILEWRIGHT_EXTERNAL_ACTIVATION_RAM", "-s", "testbench", "-o", tmp_path / "bench"]
    subprocess.run(["iverilog", *options, *sources], cwd=exported, check=True)
    ran = subprocess.run(["vvp", "-n", tmp_path / "bench"], cwd=exported, capture_output=True)
    assert verdict in ran.stdout.decode()


WATCHER = """
module watcher;
  defparam testbench.accelerator.M_AXI_ADDR_WIDTH = WIDTH_GIVEN;
  defparam testbench.accelerator.M_AXI_ADDR_HIGH = 32'h1234;
  defparam testbench.accelerator.M_AXI_CACHE = 4'b1110;
  defparam testbench.accelerator.M_AXI_PROT = 3'b010;
  always @(posedge testbench.clk) begin
    if (testbench.m_axi_awvalid) $display("%h %b %b", testbench.accelerator.m_axi_awaddr,
                                          testbench.m_axi_awcache, testbench.m_axi_awprot);
    if (testbench.m_axi_arvalid) $display("%h %b %b", testbench.accelerator.m_axi_araddr,
                                          testbench.m_axi_arcache, testbench.m_axi_arprot);
  end
endmodule
"""


def test_parameters_set_the_address_width_the_cache_and_the_protection(exported, tmp_path):
    require_tool("iverilog")

    def build(width):
        (tmp_path / "watcher.v").write_text(WATCHER.replace("WIDTH_GIVEN", str(width)))
        sources = ["testbench.v", "dram_model.v", "tilewright.v", tmp_path / "watcher.v"]
        command = ["iverilog", "-s", "testbench", "-s", "watcher", "-o", tmp_path / "bench"]
        return subprocess.run([*command, *sources], cwd=exported, capture_output=True, text=True)

    assert "must_be_from_12_to_64" in build(65).stderr
    assert build(40).returncode == 0
    shown = subprocess.check_output(["vvp", "-n", tmp_path / "bench"], cwd=exported, text=True)
    *bursts, verdict = shown.splitlines()
    assert verdict.startswith("PASS")
    assert {"3480000000 1110 010", "3480000064 1110 010"} <= set(bursts)  # a load, and a store
    assert all(re.fullmatch(r"348000\w{4} 1110 010", burst) for burst in bursts)


def test_without_an_image_there_is_the_design_and_its_driver(tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    names = {path.name for path in export(TINY, tmp_path)}
    assert {path.name for path in tmp_path.iterdir()} == names | {"mine.txt"}
    assert names == {"README.md", "config.toml", "registers.md"} | {
        f"tilewright.{s}" for s in "vhc"
    }
    assert Config.load(tmp_path / "config.toml") == TINY
    verilog = (tmp_path / "tilewright.v").read_text()
    assert re.search(r"output \[31:0\] m_axi_araddr;", verilog)
    assert "initial begin" not in verilog
    assert all(f"`{name}`" in (tmp_path / "registers.md").read_text() for name in REGISTERS)


HOOKED_DRIVER = """
#include <stdint.h>
uint32_t (*load)(uint32_t);
void (*store)(uint32_t, uint32_t);
#define TW_LOAD(device, offset) ((void)(device), load(offset))
#define TW_STORE(device, offset, value) ((void)(device), store(offset, value))
#include "tilewright.c"
#include "image.h"
uint32_t output_offset(void) { return tw_image_outputs[1].offset; }
uint32_t entry(void) { return tw_image_entries[0]; }
uint32_t cycles(void) { return tw_read(0, TW_REG_CYCLES); }
"""


def test_the_c_driver_runs_the_rtl(exported, tmp_path):
    (tmp_path / "hooked.c").write_text(HOOKED_DRIVER)
    flags = "-x c -std=c99 -pedantic -Wall -Wextra -Werror -shared -fPIC hooked.c -o hooked.so"
    subprocess.run([*require_compiler(), f"-I{exported}", *flags.split()], cwd=tmp_path, check=True)
    driver = ctypes.CDLL(tmp_path / "hooked.so")
    library = library_file(TINY, choose_engine(), False, lambda *report: None)
    design, dram = Instance(library, TINY, None, None, 0), DRAM.copy()
    design.attach(dram, 0x7000)
    names, word = {r.offset: name for name, r in REGISTERS.items()}, ctypes.c_uint32
    hooks = {
        "load": ctypes.CFUNCTYPE(word, word)(lambda at: design.read(names[at])),
        "store": ctypes.CFUNCTYPE(None, word, word)(lambda at, v: design.write(names[at], v)),
    }
    for name, hook in hooks.items():
        ctypes.c_void_p.in_dll(driver, name).value = ctypes.cast(hook, ctypes.c_void_p).value
    ok, busy, idle, misaligned = 0, -1, -2, -3

    assert driver.tw_poll(None) == idle
    assert driver.tw_start(None, 0x7010, driver.entry()) == misaligned
    assert driver.tw_start(None, 0x7000, 0) == ok
    assert driver.tw_wait(None, 1000) == Fault.ILLEGAL_INSTRUCTION
    dram[:90] = 21
    assert driver.tw_start(None, 0x7000, driver.entry()) == ok
    assert driver.tw_start(None, 0x7000, 0) == driver.tw_wait(None, 2) == busy
    assert driver.tw_wait(None, 1000) == ok
    assert dram[driver.output_offset() :][:90].tolist() == [42] * 90
    assert driver.cycles() > 2 * TINY.dram.latency
    driver.tw_clear(None)
    assert driver.tw_poll(None) == idle


def test_only_an_earlier_export_is_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(TilewrightError, match=r"README\.md is not from an earlier export"):
        export(TINY, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert export(TINY, tmp_path / "out") == export(TINY, tmp_path / "out")


def test_a_makefile_added_beside_the_design_is_the_users(tmp_path):
    export(TINY, tmp_path)
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(TilewrightError, match="Makefile is not from an earlier export"):
        export(TINY, tmp_path, IMAGE)
    export(TINY, tmp_path)
    assert (tmp_path / "Makefile").read_text() == "mine"


def test_an_earlier_image_does_not_outlive_its_design(tmp_path):
    export(TINY, tmp_path, IMAGE)
    written = export(TINY, tmp_path)
    assert set(tmp_path.iterdir()) == set(written)


def test_a_folder_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(TilewrightError, match=r"cannot export to the folder .*out: it is a file"):
        export(TINY, tmp_path / "out")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Step(ENTRY), "expects nothing"),
        (Step(3, expected=(Span("y", 0, b"1"),)), "multiple of 64"),
        (Step(ENTRY, expected=(Span("y", 4095, b"12"),)), "'y' lies outside"),
    ],
)
def test_an_image_that_makes_no_sense_is_refused(step, message):
    with pytest.raises(TilewrightError, match=message):
        Image(DRAM.tobytes(), (step,))
