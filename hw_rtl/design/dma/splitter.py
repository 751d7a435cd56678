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
from tilewright.hw_rtl.design.signals import add_with_carry, named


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
    """Cuts a job's runs into bursts of at most 16 beats that stay within a page. The first is
    offered two cycles after the job is taken."""

    def __init__(self, config: Config, beat_bytes: Iterable[int]) -> None:
        self._sizes = sorted({exact_log2(size) for size in beat_bytes})
        super().__init__(
            {
                "jobs": In(stream.Signature(job_layout(config))),
                "bursts": Out(stream.Signature(burst_layout(config))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        burst = self.bursts.payload
        # The job's own `dram` and `address` are those of the next plane.
        job = Signal.like(self.jobs.payload, name="job", reset_less=True)
        is_busy, opens, begins_run = Signal(), Signal(), Signal()
        first_dram, first_address, is_last_run = self._walk_runs(m, job, begins_run)
        ends_run = self._cut_run(m, job, begins_run, first_dram, first_address)
        granted = self.bursts.valid & self.bursts.ready
        is_setting_up = is_busy & ~self.bursts.valid
        m.d.comb += [
            self.jobs.ready.eq(~is_busy),
            begins_run.eq(is_setting_up | granted & ends_run),
            burst.tag.target.eq(job.target),
            burst.tag.packed.eq(job.packed),
            burst.tag.sparse.eq(job.sparse),
            burst.tag.opens.eq(opens),
            burst.tag.closes.eq(ends_run & is_last_run),
        ]
        with m.If(self.jobs.ready):
            m.d.sync += [is_busy.eq(self.jobs.valid), job.eq(self.jobs.payload)]
        with m.Elif(is_setting_up):
            m.d.sync += [self.bursts.valid.eq(1), opens.eq(1)]
        with m.Elif(granted):
            m.d.sync += opens.eq(0)
            m.d.sync += [busy.eq(~burst.tag.closes) for busy in (is_busy, self.bursts.valid)]
        return m

    def _walk_runs(self, m: Module, job: Any, begins_run: Value) -> tuple[Value, Value, Value]:
        """Where the next run starts in DRAM and on chip, and whether this one is the last."""
        row, plane = (Signal.like(job[n], name=n, reset_less=True) for n in ("rows", "planes"))
        ends_plane, ends_job = Signal(), Signal()
        begins_plane = begins_run & ends_plane
        firsts = []
        for name, prefix in (("dram", "dram_"), ("address", "")):
            next_row = Signal.like(job[name], name=f"next_row_{name}", reset_less=True)
            firsts.append(named(m, Mux(ends_plane, job[name], next_row), f"first_{name}"))
            with m.If(begins_run):
                m.d.sync += next_row.eq(firsts[-1] + job[f"{prefix}row_stride"])
            with m.If(begins_plane):
                m.d.sync += job[name].eq(job[name] + job[f"{prefix}plane_stride"])

        # `row` and `plane` number the next of each, from 1.
        with m.If(self.jobs.ready):
            m.d.sync += [ends_plane.eq(1), plane.eq(1)]
        with m.Elif(begins_plane):
            m.d.sync += [ends_plane.eq(job.rows == 1), row.eq(2)]
            m.d.sync += [ends_job.eq(plane == job.planes), plane.eq(plane + 1)]
        with m.Elif(begins_run):
            m.d.sync += [ends_plane.eq(row == job.rows), row.eq(row + 1)]
        return firsts[0], firsts[1], ends_plane & ends_job

    def _cut_run(
        self, m: Module, job: Any, begins_run: Value, first_dram: Value, first_address: Value
    ) -> Value:
        """Describes the next burst of a run, and returns whether it is the last."""
        burst, ends_run = self.bursts.payload, Signal()
        dram, address = (Signal.like(job[n], name=n, reset_less=True) for n in ("dram", "address"))
        # From byte lane 0 of the burst's first beat to the run's last byte.
        span = Signal(len(job.length) + 1, reset_less=True)
        m.d.comb += [burst.tag.address.eq(address), burst.tag.offset.eq(dram)]
        with m.Switch(job.size):
            for size in self._sizes:
                with m.Case(size) if size != self._sizes[-1] else m.Default():
                    # Counts of beats are less one, as AXI has them.
                    room, beats = named(m, _room(dram, size), "room"), span[size:]
                    fits = ~beats[len(room) :].any() & (beats[: len(room)] <= room)
                    m.d.comb += [
                        ends_run.eq(fits),
                        burst.dram.eq(Cat(Const(0, size), dram[size:])),
                        burst.size.eq(size),
                        burst.tag.last_beat.eq(Mux(ends_run, beats, room)),
                        burst.tag.last_byte.eq(Mux(ends_run, span, -1)),
                    ]
                    with m.If(begins_run):
                        m.d.sync += [dram.eq(first_dram), address.eq(first_address)]
                        m.d.sync += span.eq(job.length + (first_dram[:size] - 1))
                    with m.Elif(self.bursts.valid & self.bursts.ready):
                        to_last_byte = Cat(~dram[:size], room, Const(0, 1)).as_signed()
                        m.d.sync += [
                            dram.eq(add_with_carry(dram, to_last_byte, Const(1))),
                            address.eq(add_with_carry(address, to_last_byte, Const(1))),
                            beats.eq(beats + Cat(~room, Const(1, 1)).as_signed()),
                        ]
        return ends_run


def _room(dram: Value, size: int) -> Value:
    """The last beat of the longest burst that can start at `dram`."""
    burst_bits = size + exact_log2(BURST_BEATS)
    near_page_end = dram[burst_bits : exact_log2(PAGE_BYTES)].all()
    return ~Mux(near_page_end, dram[size:burst_bits], 0)
