"""A C program on this machine that drives the RTL through the exported driver, behind a cache."""

import ctypes
import platform
import subprocess
from unittest import mock

import numpy as np
import pytest

from support.eda import require_compiler
from tilewright.hw_rtl.bench import choose_engine
from tilewright.hw_rtl.bench.build import library_file
from tilewright.hw_rtl.bench.library import Instance
from tilewright.hw_rtl.export import files
from tilewright.hw_rtl.registers import Status

BUS_ADDRESS = 0x8000_0000
UNTOUCHED = 0x5A
"""What outputs hold before a run."""

HOOKS = """
#include <stdint.h>
uint32_t (*load)(uint32_t);
void (*store)(uint32_t, uint32_t), (*clean)(void *, uint32_t), (*invalidate)(void *, uint32_t);
uint32_t timeout_polls = 1000000;
#define TW_LOAD(device, offset) ((void)(device), load(offset))
#define TW_STORE(device, offset, value) ((void)(device), store(offset, value))
#define TW_CACHE_CLEAN clean
#define TW_CACHE_INVALIDATE invalidate
#define TW_TIMEOUT_POLLS timeout_polls
#include "tilewright.c"
#include "net.h"
const uint32_t memory_bytes = NET_MEMORY_BYTES;
"""
_WORD = ctypes.c_uint32


def export_driver(config, folder):
    """Without the Verilog, which takes long to make."""
    empty = mock.Mock(**{"read_bytes.return_value": b""})
    with mock.patch.object(files, "verilog_file", return_value=empty):
        files.export(config, folder)


def save_for_this_machine(module, folder, **options):
    if platform.system() != "Linux":
        pytest.skip("objects are made for Linux")
    module.save_object(folder / "net.o", f"{platform.machine()}-linux-gnu", **options)


def build_library(folder, source):
    """From C, `net.o` and the driver."""
    (folder / "program.c").write_text(source)
    flags = "-x c -std=c99 -pedantic -Wall -Wextra -Werror -shared -fPIC program.c -x none net.o"
    command = [*require_compiler(), *flags.split(), "-Wl,--no-undefined", "-o", "program.so"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return ctypes.CDLL(folder / "program.so")


class Cache:
    """The worst that a write-back cache can be. It holds every line of `seen`, writes none back
    until it is told to, and evicts the dirty ones just when they would undo the device's work."""

    def __init__(self, seen, line_bytes):
        self.seen, self.line_bytes = seen, line_bytes
        self.dram, self.cleaned, self.invalidated = ~seen, [], []
        self._when_clean = ~seen  # Every line begins dirty.

    def clean(self, address, size):
        start = address - self.seen.ctypes.data
        self.cleaned.append(range(start, start + size))
        self._write_back(start, size)

    def invalidate(self, address, size):
        start = address - self.seen.ctypes.data
        self.invalidated.append(range(start, start + size))
        for line in self._lines(start, size):
            self.seen[line] = self._when_clean[line] = self.dram[line]

    def evict(self):
        self._write_back(0, self.seen.size)

    def _write_back(self, start, size):
        for line in self._lines(start, size):
            if (self.seen[line] != self._when_clean[line]).any():
                self.dram[line] = self._when_clean[line] = self.seen[line]

    def _lines(self, start, size):
        firsts = range(start - start % self.line_bytes, start + size, self.line_bytes)
        return [slice(first, first + self.line_bytes) for first in firsts]


class Board:
    """`c` has the model's and the driver's functions. `registers` overrides what reads give."""

    def __init__(self, module, folder, hardware=None, driver=None, line_bytes=32, **options):
        hardware = hardware or module.config
        save_for_this_machine(module, folder, **options)
        export_driver(driver or hardware, folder)
        self.c, self.module = build_library(folder, HOOKS), module
        self.memory_bytes = _WORD.in_dll(self.c, "memory_bytes").value
        self.design, self._line_bytes = power_on(hardware), line_bytes
        self.registers, self.stores = {}, []
        self._names = {each.offset: name for name, each in self.design.registers.items()}
        upkeep = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _WORD)
        self._hooks = {
            "load": ctypes.CFUNCTYPE(_WORD, _WORD)(self._load),
            "store": ctypes.CFUNCTYPE(None, _WORD, _WORD)(self._store),
            "clean": upkeep(lambda *span: self.cache.clean(*span)),
            "invalidate": upkeep(lambda *span: self.cache.invalidate(*span)),
        }
        install(self.c, self._hooks)

    def load(self, memory=None):
        """By default, into junk."""
        if memory is None:
            room = np.random.default_rng(0).integers(0, 256, self.memory_bytes + 4096, np.uint8)
            memory = room[-room.ctypes.data % 4096 :][: self.memory_bytes]
        self.cache, self.memory = Cache(memory, self._line_bytes), memory.ctypes
        self.design.attach(self.cache.dram, BUS_ADDRESS)
        self.c.net_load(self.memory)
        return self

    def run(self, *inputs):
        """The result, and the outputs."""
        outputs = self._outputs()
        return self._call("net_run", [*inputs, *outputs]), *outputs

    def start(self, *inputs):
        return self._call("net_start", inputs)

    def wait(self, max_polls):
        outputs = self._outputs()
        return self._call("net_wait", outputs, max_polls), *outputs

    def _call(self, name, arrays, *rest):
        pointers = [np.ascontiguousarray(array).ctypes for array in arrays]
        return getattr(self.c, name)(*pointers, self.memory, None, _WORD(BUS_ADDRESS), *rest)

    def _outputs(self):
        values = (port.value for port, _ in self.module.program.outputs)
        return [
            np.full(value.size_bytes, UNTOUCHED, np.uint8).view(value.dtype).reshape(value.shape)
            for value in values
        ]

    def _load(self, offset):
        name = self._names[offset]
        value = self.registers[name] if name in self.registers else self.design.read(name)
        if name == "status" and value & Status.DONE:
            self.cache.evict()
        return value

    def _store(self, offset, value):
        self.stores.append(self._names[offset])
        self.design.write(self._names[offset], value)


def power_on(config, back_pressure_seed=None):
    library = library_file(config, choose_engine(), False, lambda *report: None)
    return Instance(library, config, None, back_pressure_seed, 0)


def install(library, hooks):
    """Sets the library's pointers to functions."""
    for name, hook in hooks.items():
        ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(hook, ctypes.c_void_p).value
