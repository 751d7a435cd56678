"""The port against an array of bytes, with a LiteDRAM that pauses at random."""

from collections import deque

import numpy as np
import pytest
from litedram.common import LiteDRAMNativePort
from litex.gen.sim import passive, run_simulation
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect import axi

from tilewright.hw_rtl.soc.dram_port import DramPort

BASE, SIZE, BURSTS = 0x4000_0000, 1024, 12
FULL = pytest.mark.full


@passive
def litedram(port, memory, random):
    """It takes a write's data and gives a read's some cycles later, and never waits for either."""
    size, due = port.data_width // 8, deque([None] * 3)
    while True:
        taken = (yield port.cmd.valid) and (yield port.cmd.ready)
        due.append(((yield port.cmd.we), (yield port.cmd.addr)) if taken else None)
        writes, word = due.popleft() or (None, 0)
        place = slice(word * size, (word + 1) * size)
        yield port.cmd.ready.eq(int(random.random() < 0.7))
        yield port.wdata.ready.eq(writes == 1)
        yield port.rdata.valid.eq(writes == 0)
        yield port.rdata.data.eq(int.from_bytes(memory[place], "little"))
        yield
        if writes:
            assert (yield port.wdata.valid)
            data, enables = (yield port.wdata.data).to_bytes(size, "little"), (yield port.wdata.we)
            for lane in range(size):
                if enables >> lane & 1:
                    memory[place.start + lane] = data[lane]


def offer(channel, **fields):
    for name, value in fields.items():
        yield getattr(channel, name).eq(int(value))
    yield channel.valid.eq(1)
    yield
    while not (yield channel.ready):
        yield
    yield channel.valid.eq(0)


def random_bursts(random, bus_bytes, memory):
    """Addresses, write beats, and the responses that are due. `memory` takes the writes."""
    addresses, beats, reads, writes = [], [], [], []
    for number in range(BURSTS):
        is_write, is_outside = number % 3 == 1, number in (4, 5)
        size = bus_bytes if is_write else 1 << random.integers(bus_bytes.bit_length())
        count = 16 if number < 2 else random.integers(1, 17)
        first = random.integers(20) * size
        address = BASE + first + SIZE * is_outside
        addresses.append(("aw" if is_write else "ar", address, count - 1, int(np.log2(size))))
        response = axi.RESP_DECERR * is_outside
        writes += [response] * is_write
        for beat in range(count):
            start, is_last = first + beat * size, beat == count - 1
            if not is_write:
                reads.append((start % bus_bytes, bytes(memory[start:][:size]), is_last, response))
                continue
            data, strobes = random.bytes(size), int(random.integers(1 << size))
            beats.append({"data": int.from_bytes(data, "little"), "strb": strobes, "last": is_last})
            for lane in range(size):
                if strobes >> lane & 1 and not is_outside:
                    memory[start + lane] = data[lane]
    return addresses, beats, reads, writes


@pytest.mark.parametrize(
    ("bus_bytes", "word_bytes", "outstanding"),
    [
        (4, 16, 2),
        *(pytest.param(*case, marks=FULL) for case in [(2, 2, 8), (8, 2, 1), (16, 16, 3)]),
        *(pytest.param(*case, marks=FULL) for case in [(2, 16, 8), (16, 4, 2)]),
    ],
)
def test_bursts_take_effect_in_order(bus_bytes, word_bytes, outstanding):
    random = np.random.default_rng(bus_bytes)
    memory = bytearray(random.bytes(SIZE))
    expected = memory.copy()
    addresses, beats, reads, writes = random_bursts(random, bus_bytes, expected)
    bus = axi.AXIInterface(data_width=8 * bus_bytes)
    native = LiteDRAMNativePort("both", 12, 8 * word_bytes)

    @passive
    def send_addresses():
        for name, address, length, size in addresses:
            yield from offer(getattr(bus, name), addr=address, len=length, size=size)

    @passive
    def send_beats():
        for beat in beats:
            for _ in range(random.integers(3) // 2 * 4):
                yield
            yield from offer(bus.w, **beat)

    def take_responses():
        quiet_cycles = 0
        while quiet_cycles < (500 if reads or writes else 8):
            quiet_cycles += 1
            if (yield bus.b.valid):
                assert (yield bus.b.resp) == writes.pop(0)
            if (yield bus.r.valid):
                lane, wanted, is_last, response = reads.pop(0)
                data, quiet_cycles = (yield bus.r.data).to_bytes(bus_bytes, "little"), 0
                assert ((yield bus.r.last), (yield bus.r.resp)) == (is_last, response)
                assert response or data[lane : lane + len(wanted)] == wanted
            yield

    port = DramPort(bus, native, SoCRegion(BASE, SIZE), outstanding)
    dram = litedram(native, memory, random)
    run_simulation(port, [dram, send_addresses(), send_beats(), take_responses()])
    assert (reads, writes, memory) == ([], [], expected)
