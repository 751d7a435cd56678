"""AXI bursts as the words of a LiteDRAM port, whichever of the two is wider.

LiteDRAM has converters of its own, but one deadlocks on long writes and another returns a beat too
many. This one relies on what the accelerator promises: incrementing bursts of at most 16 beats that
cross no 4 KiB, full-width writes, one address at a time, and RREADY and BREADY always high.
"""

from typing import Any

from litex.gen import LiteXModule
from litex.soc.interconnect import axi, stream, wishbone
from migen import Array, If, Mux, Signal, log2_int

from tilewright.accel.timing import BURST_BEATS, PAGE_BYTES

_WRITE_WORDS = 16
"""More than wait between a write command and the cycle in which LiteDRAM takes its data."""
_LINE_BEATS = 8
"""Of a line of VexRiscv's caches."""


class DramPort(LiteXModule):
    """Serves bursts in order, up to `outstanding` at once. `region` is DRAM's place on the bus, and
    a burst outside it gets an error and writes nothing."""

    def __init__(self, bus: Any, native: Any, region: Any, outstanding: int) -> None:
        self._bus, self._native = bus, native
        self._bus_bytes, self._word_bytes = bus.data_width // 8, native.data_width // 8
        self._part_bytes = min(self._bus_bytes, self._word_bytes)
        """What moves between a beat and a word in a cycle."""
        self._offset_bits = log2_int(max(self._bus_bytes, self._word_bytes))

        tag = [("offset", self._offset_bits), ("len", log2_int(BURST_BEATS)), ("size", 3)]
        tag += [("outside", 1)]
        word_bits = len(native.cmd.addr)
        command = [("first_word", word_bits), ("last_word", self._page_bits), ("we", 1)]
        depth = max(outstanding, 2)
        self.commands = stream.SyncFIFO([*command, ("outside", 1)], depth)
        self.reads, self.writes = stream.SyncFIFO(tag, depth), stream.SyncFIFO(tag, depth)
        # LiteDRAM cannot be kept waiting, so there is room for the data of every burst.
        burst_words = BURST_BEATS * self._bus_bytes // self._word_bytes + 2
        data = [("data", native.data_width)]
        self.read_words = stream.SyncFIFO(data, outstanding * burst_words, buffered=True)
        self.write_words = stream.SyncFIFO([*data, ("we", self._word_bytes)], _WRITE_WORDS)

        self._take_addresses(region, outstanding)
        self._send_commands()
        self._words_to_beats()
        self._beats_to_words()

    @property
    def _page_bits(self) -> int:
        """Those of a word's address that can change within a burst."""
        return int(log2_int(PAGE_BYTES // self._word_bytes))

    def _take_addresses(self, region: Any, outstanding: int) -> None:
        bus, commands, word_shift = self._bus, self.commands.sink, log2_int(self._word_bytes)
        in_hand, has_room = Signal(max=outstanding + 1), Signal()
        address, length, size = (Signal.like(f) for f in (bus.ar.addr, bus.ar.len, bus.ar.size))
        last_byte, outside = Signal(log2_int(PAGE_BYTES)), Signal()
        region_bits = log2_int(region.size_pow2)
        read_ends = bus.r.valid & bus.r.last
        self.sync += in_hand.eq(in_hand + commands.valid - read_ends - bus.b.valid)
        self.comb += [
            has_room.eq(in_hand != outstanding),
            bus.aw.ready.eq(has_room),
            bus.ar.ready.eq(has_room & ~bus.aw.valid),
            address.eq(Mux(bus.aw.valid, bus.aw.addr, bus.ar.addr)),
            length.eq(Mux(bus.aw.valid, bus.aw.len, bus.ar.len)),
            size.eq(Mux(bus.aw.valid, bus.aw.size, bus.ar.size)),
            last_byte.eq(address + ((length + 1) << size) - 1),
            outside.eq(address[region_bits:] != region.origin >> region_bits),
            commands.valid.eq(has_room & (bus.aw.valid | bus.ar.valid)),
            commands.first_word.eq(address[word_shift:]),
            commands.last_word.eq(last_byte[word_shift:]),
            commands.we.eq(bus.aw.valid),
            commands.outside.eq(outside),
        ]
        for tags, channel in ((self.reads.sink, bus.ar), (self.writes.sink, bus.aw)):
            self.comb += [
                tags.valid.eq(channel.valid & channel.ready),
                tags.offset.eq(address),
                tags.len.eq(length),
                tags.size.eq(size),
                tags.outside.eq(outside),
            ]

    def _send_commands(self) -> None:
        """A write is answered once LiteDRAM has its last command: that locks the word's bank, so
        no port can read it sooner."""
        bus, command, bursts = self._bus, self._native.cmd, self.commands.source
        active, outside, last_word = Signal(), Signal(), Signal(self._page_bits)
        word, sent = command.addr[: self._page_bits], Signal()
        # LiteDRAM takes a write's data without asking whether it is there.
        words_waiting, packed = Signal(max=_WRITE_WORDS + 1), self.write_words.sink
        self.comb += [
            command.valid.eq(active & (~command.we | (words_waiting != 0))),
            command.last.eq(word == last_word),
            sent.eq(command.valid & command.ready),
            bursts.ready.eq(~active | (sent & command.last)),
        ]
        self.sync += [
            words_waiting.eq(words_waiting + (packed.valid & packed.ready) - (sent & command.we)),
            bus.b.valid.eq(sent & command.we & command.last),
            bus.b.resp.eq(Mux(outside, axi.RESP_DECERR, axi.RESP_OKAY)),
            If(
                bursts.ready,
                active.eq(bursts.valid),
                command.addr.eq(bursts.first_word),
                command.we.eq(bursts.we),
                last_word.eq(bursts.last_word),
                outside.eq(bursts.outside),
            ).Elif(sent, word.eq(word + 1)),
        ]

    def _words_to_beats(self) -> None:
        beats, tag, words = self._bus.r, self.reads.source, self.read_words.source
        offset, following = Signal(self._offset_bits), Signal(self._offset_bits)
        beat, beat_bytes = Signal.like(tag.len), Signal(max=self._bus_bytes + 1)
        ends_beat, ends_burst = Signal(), Signal()
        step = Mux(beat_bytes < self._part_bytes, beat_bytes, self._part_bytes)
        self._walk(offset, following, tag, moves=words.valid)
        self.comb += [
            self._native.rdata.connect(self.read_words.sink, keep={"valid", "ready", "data"}),
            beat_bytes.eq(1 << tag.size),
            following.eq(offset + step),
            ends_beat.eq(words.valid & (following & (beat_bytes - 1) == 0)),
            ends_burst.eq(ends_beat & (beat == tag.len)),
            words.ready.eq(ends_burst | (following & (self._word_bytes - 1) == 0)),
            tag.ready.eq(ends_burst),
        ]
        part = self._part_at(words.data, offset)
        self.sync += [
            If(ends_beat, beat.eq(Mux(ends_burst, 0, beat + 1))),
            If(words.valid, self._part_at(beats.data, offset).eq(part)),
            beats.valid.eq(ends_beat),
            beats.last.eq(ends_burst),
            beats.resp.eq(Mux(tag.outside, axi.RESP_DECERR, axi.RESP_OKAY)),
        ]

    def _beats_to_words(self) -> None:
        beats, tag, words = self._bus.w, self.writes.source, self.write_words.sink
        offset, following = Signal(self._offset_bits), Signal(self._offset_bits)
        moves, ends_beat = Signal(), Signal()
        self._walk(offset, following, tag, moves)
        self.comb += [
            self.write_words.source.connect(self._native.wdata),
            following.eq(offset + self._part_bytes),
            moves.eq(tag.valid & beats.valid & words.ready),
            ends_beat.eq(following & (self._bus_bytes - 1) == 0),
            beats.ready.eq(moves & ends_beat),
            tag.ready.eq(beats.ready & beats.last),
        ]
        strobes = Mux(tag.outside, 0, self._part_at(beats.strb, offset, bits_per_byte=1))
        self.sync += [
            If(words.valid & words.ready, words.valid.eq(0), words.we.eq(0)),
            If(
                moves,
                self._part_at(words.data, offset).eq(self._part_at(beats.data, offset)),
                self._part_at(words.we, offset, bits_per_byte=1).eq(strobes),
                words.valid.eq(tag.ready | (following & (self._word_bytes - 1) == 0)),
            ),
        ]

    def _walk(self, offset: Any, following: Any, tag: Any, moves: Any) -> None:
        """`offset` starts at the tag's, and goes to `following` at each move until the tag goes."""
        started, kept = Signal(), Signal.like(offset)
        self.comb += offset.eq(Mux(started, kept, tag.offset))
        self.sync += If(moves, started.eq(~tag.ready), kept.eq(following))

    def _part_at(self, whole: Any, offset: Any, bits_per_byte: int = 8) -> Any:
        """The part of a beat or of a word that holds the byte at `offset`."""
        bits = self._part_bytes * bits_per_byte
        parts = [whole[start : start + bits] for start in range(0, len(whole), bits)]
        if len(parts) == 1:
            return whole
        first_bit = log2_int(self._part_bytes)
        return Array(parts)[offset[first_bit : first_bit + log2_int(len(parts))]]


class HostPort(LiteXModule):
    """DRAM for VexRiscv, which fills a cache line in one burst.

    LiteX's own bridge pays DRAM's latency for every word, unless it has a level 2 cache, and the
    only way to flush that is to read twice its size."""

    def __init__(self, native: Any, region: Any) -> None:
        self.bus = host = wishbone.Interface(data_width=32, address_width=32, addressing="word")
        bus = axi.AXIInterface(data_width=32, address_width=32)
        self.port = DramPort(bus, native, region, outstanding=1)
        asks, address_sent, data_sent = host.cyc & host.stb, Signal(), Signal()
        for channel in (bus.ar, bus.aw):
            self.comb += [channel.addr[2:].eq(host.adr), channel.size.eq(2)]
        self.comb += [
            bus.ar.valid.eq(asks & ~host.we & ~address_sent),
            bus.ar.len.eq(Mux(host.cti == wishbone.CTI_BURST_INCREMENTING, _LINE_BEATS - 1, 0)),
            bus.aw.valid.eq(asks & host.we & ~address_sent),
            bus.w.valid.eq(asks & host.we & ~data_sent),
            bus.w.data.eq(host.dat_w),
            bus.w.strb.eq(host.sel),
            bus.w.last.eq(1),
            host.dat_r.eq(bus.r.data),
            host.ack.eq(bus.r.valid | bus.b.valid),
        ]
        self.sync += [
            If(asks, address_sent.eq(1)),  # The port has room, since the last burst is over.
            If(bus.w.ready, data_sent.eq(1)),
            If(bus.b.valid | (bus.r.valid & bus.r.last), address_sent.eq(0), data_sent.eq(0)),
        ]
