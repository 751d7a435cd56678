"""The address side of a transfer: one burst a cycle, however far the data side lags."""

from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.isa import Load
from tilewright.accel.timing import BURST_BEATS, PAGE_BYTES
from tilewright.hw_rtl.design.bus_layouts import Target, burst_layout, on_chip_bits
from tilewright.hw_rtl.design.operands import operand_layout


def job_layout(config: Config) -> data.StructLayout:
    """A load's or a store's operands, with a target and the log2 of the bytes in a beat."""
    operands = operand_layout(Load, config).members
    return data.StructLayout(
        {
            **operands,
            "address": on_chip_bits(config),
            "target": Target,
            "packed": 1,
            "sparse": 1,
            "size": 3,
        }
    )


class Splitter(wiring.Component):
    """Cuts a job's runs into bursts of at most 16 beats that stay within a page."""

    def __init__(self, config: Config, beat_bytes: Iterable[int]) -> None:
        self._beat_bytes = sorted(set(beat_bytes))
        super().__init__(
            {
                "jobs": In(stream.Signature(job_layout(config))),
                "bursts": Out(stream.Signature(burst_layout(config))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        offered, burst = self.jobs.payload, self.bursts.payload
        # The job's own `dram`, `address` and `planes` advance with each plane.
        job = Signal.like(offered, name="job", reset_less=True)
        run_dram, dram = (Signal.like(job.dram, name=n) for n in ("run_dram", "dram"))
        run_address, address = (
            Signal.like(job.address, name=n) for n in ("run_address", "address")
        )
        bytes_left, rows_left = Signal.like(job.length), Signal.like(job.rows)
        opens = Signal()

        room = Signal(range(BURST_BEATS * self._beat_bytes[-1] + 1))
        ends_run, last_byte = Signal(), Signal.like(room)
        m.d.comb += ends_run.eq(bytes_left <= room)
        with m.Switch(job.size):
            for beat_bytes in self._beat_bytes:
                size = exact_log2(beat_bytes)
                with m.Case(size) if beat_bytes != self._beat_bytes[-1] else m.Default():
                    taken = Mux(ends_run, bytes_left[: len(room)], room)
                    m.d.comb += [
                        room.eq(_room(dram, size)),
                        last_byte.eq(dram[:size] + taken - 1),
                        burst.dram.eq(Cat(Const(0, size), dram[size:])),
                        burst.size.eq(size),
                        burst.tag.last_beat.eq(last_byte[size:]),
                    ]
        ends_plane, ends_job = rows_left == 1, job.planes == 1
        m.d.comb += [
            self.jobs.ready.eq(~self.bursts.valid),
            burst.tag.target.eq(job.target),
            burst.tag.packed.eq(job.packed),
            burst.tag.sparse.eq(job.sparse),
            burst.tag.address.eq(address),
            burst.tag.offset.eq(dram),
            burst.tag.last_byte.eq(last_byte),
            burst.tag.opens.eq(opens),
            burst.tag.closes.eq(ends_run & ends_plane & ends_job),
        ]

        def begin_run(first_dram: Value, first_address: Value, length: Value) -> None:
            m.d.sync += [signal.eq(first_dram) for signal in (run_dram, dram)]
            m.d.sync += [signal.eq(first_address) for signal in (run_address, address)]
            m.d.sync += bytes_left.eq(length)

        with m.If(self.jobs.ready):
            m.d.sync += [self.bursts.valid.eq(self.jobs.valid), job.eq(offered)]
            m.d.sync += [rows_left.eq(offered.rows), opens.eq(1)]
            begin_run(offered.dram, offered.address, offered.length)
        with m.Elif(self.bursts.ready):
            m.d.sync += opens.eq(0)
            with m.If(~ends_run):
                m.d.sync += [dram.eq(dram + room), address.eq(address + room)]
                m.d.sync += bytes_left.eq(bytes_left - room)
            with m.Elif(~ends_plane):
                m.d.sync += rows_left.eq(rows_left - 1)
                begin_run(run_dram + job.dram_row_stride, run_address + job.row_stride, job.length)
            with m.Else():
                next_dram = job.dram + job.dram_plane_stride
                next_address = job.address + job.plane_stride
                m.d.sync += [job.dram.eq(next_dram), job.address.eq(next_address)]
                m.d.sync += [job.planes.eq(job.planes - 1), rows_left.eq(job.rows)]
                m.d.sync += self.bursts.valid.eq(~ends_job)
                begin_run(next_dram, next_address, job.length)
        return m


def _room(dram: Value, size: int) -> Value:
    """Bytes from `dram` to the end of the longest burst that can start there."""
    burst_bits = size + exact_log2(BURST_BEATS)
    near_page_end = dram[burst_bits : exact_log2(PAGE_BYTES)].all()
    return (1 << burst_bits) - Mux(near_page_end, dram[:burst_bits], dram[:size])
