"""The AXI4 master: the arbiter, the address register, and the routing of what comes back."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.timing import BUS_PRIORITY, PAGE_BYTES, tag_depth
from tilewright.hw_rtl.design import axi
from tilewright.hw_rtl.design.activations import read_port
from tilewright.hw_rtl.design.bus_layouts import Target, beat_layout, burst_layout, read_beats
from tilewright.hw_rtl.design.dma.beats import BeatWalker
from tilewright.hw_rtl.design.dma.writer import Writer
from tilewright.hw_rtl.design.signals import Fifo

_BY_PRIORITY = ("fetch", *BUS_PRIORITY)
_INCREMENTING = 0b01


class Bus(wiring.Component):
    """After an error response or `stop` it grants no more, and finishes the bursts in flight."""

    def __init__(self, config: Config) -> None:
        self._config = config
        bus_bytes = config.dram.bytes_per_cycle
        super().__init__(
            {name: In(stream.Signature(burst_layout(config))) for name in _BY_PRIORITY}
            | {f"to_{target.name.lower()}": Out(read_beats(config)) for target in Target}
            | {
                "axi": Out(axi.memory_master(bus_bytes)),
                "base": In(axi.DRAM_ADDRESS_BITS),
                "scratchpad": Out(read_port(config, bus_bytes)),
                "stored": Out(1),  # the last burst of a store has its response
                "stop": In(1),
                "stopped": Out(1),
                "drained": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.reads = reads = BeatWalker(self._config)
        m.submodules.writer = writer = Writer(self._config)
        responses = Fifo(data.StructLayout({"closes": 1}), tag_depth(self._config))
        m.submodules.responses = responses
        wiring.connect(m, writer.scratchpad, wiring.flipped(self.scratchpad))

        burst, writes, grant = Signal(burst_layout(self._config)), Signal(), Signal()
        # A burst leaves the writer before its response comes, so `responses` fills first.
        self._arbitrate(m, burst, writes, grant, reads.tags.ready, responses.push.ready)
        self._send_address(m, burst, writes, grant)
        m.d.comb += [
            reads.tags.valid.eq(grant & ~writes),
            reads.tags.payload.eq(burst.tag),
            writer.tags.valid.eq(grant & writes),
            writer.tags.payload.eq(burst.tag),
            responses.push.valid.eq(grant & writes),
            responses.push.payload.closes.eq(burst.tag.closes),
            self.drained.eq(~reads.beats.valid & ~responses.pop.valid),
        ]
        with m.If(self.stop):
            m.d.sync += self.stopped.eq(1)
        self._route_reads(m, reads)
        self._finish_writes(m, writer.beats, responses.pop)
        return m

    def _arbitrate(
        self, m: Module, burst: Any, writes: Signal, grant: Signal, may_read: Any, may_write: Any
    ) -> None:
        port = self.axi
        held = port.arvalid & ~port.arready | port.awvalid & ~port.awready
        for rank, name in enumerate(_BY_PRIORITY):
            client = getattr(self, name)
            with (m.Elif if rank else m.If)(client.valid):
                has_room = may_write if name == "store" else may_read
                m.d.comb += [
                    burst.eq(client.payload),
                    writes.eq(name == "store"),
                    grant.eq(has_room & ~held & ~self.stopped),
                    client.ready.eq(grant),
                ]

    def _send_address(self, m: Module, burst: Any, writes: Signal, grant: Signal) -> None:
        port, page_bits = self.axi, exact_log2(PAGE_BYTES)
        with m.If(port.arready):
            m.d.sync += port.arvalid.eq(0)
        with m.If(port.awready):
            m.d.sync += port.awvalid.eq(0)
        with m.If(grant):
            page = burst.dram[page_bits:] + self.base[page_bits:]
            m.d.sync += [
                port.arvalid.eq(~writes),
                port.awvalid.eq(writes),
                port.araddr.eq(Cat(burst.dram[:page_bits], page)),
                port.arlen.eq(burst.tag.last_beat),
                port.arsize.eq(burst.size),
            ]
        m.d.comb += [port.arburst.eq(_INCREMENTING), port.arcache.eq(axi.MODIFIABLE_NON_BUFFERABLE)]
        for name in ("addr", "len", "size", "burst", "cache"):
            m.d.comb += getattr(port, f"aw{name}").eq(getattr(port, f"ar{name}"))

    def _route_reads(self, m: Module, reads: BeatWalker) -> None:
        port, config = self.axi, self._config
        beat = Signal(beat_layout(config), reset_less=True)
        m.d.comb += [port.rready.eq(1), reads.beats.ready.eq(port.rvalid)]
        m.d.sync += [
            beat.eq(reads.beats.payload),
            beat.data.eq(port.rdata),
            beat.error.eq(port.rresp[1]),
        ]
        for target in Target:
            sink = getattr(self, f"to_{target.name.lower()}")
            m.d.comb += sink.payload.eq(beat)
            m.d.sync += sink.valid.eq(port.rvalid & (reads.target == target))
        # Fetch runs past `end`, so its errors count only if the instruction is reached.
        with m.If(port.rvalid & port.rresp[1] & (reads.target != Target.FETCH)):
            m.d.sync += self.stopped.eq(1)

    def _finish_writes(self, m: Module, beats: Any, responses: Any) -> None:
        port = self.axi
        m.d.comb += [
            port.wvalid.eq(beats.valid),
            port.wdata.eq(Mux(beats.valid, beats.payload.data, 0)),
            port.wstrb.eq(Mux(beats.valid, beats.payload.strobe, 0)),
            port.wlast.eq(beats.valid & beats.payload.last),
            beats.ready.eq(port.wready),
            port.bready.eq(1),
            responses.ready.eq(port.bvalid),
        ]
        m.d.sync += self.stored.eq(port.bvalid & responses.payload.closes)
        with m.If(port.bvalid & port.bresp[1]):
            m.d.sync += self.stopped.eq(1)
