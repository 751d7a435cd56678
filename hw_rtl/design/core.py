"""Everything that runs a program. It starts from reset, and is held there between runs."""

from typing import Any

from amaranth import Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tilewright.accel.config import Config
from tilewright.accel.isa import End
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, row_beat_bytes
from tilewright.accel.timing import fetch_beat_bytes
from tilewright.accel.units.base import COMPUTE_ENGINE, Port
from tilewright.accel.units.transfers import row_bus_bytes
from tilewright.hw_rtl.design import axi
from tilewright.hw_rtl.design.activations import Activations, port_name
from tilewright.hw_rtl.design.dma.bus import Bus
from tilewright.hw_rtl.design.dma.joiner import Joiner
from tilewright.hw_rtl.design.engine import Engine
from tilewright.hw_rtl.design.frontend.dispatch import Dispatch
from tilewright.hw_rtl.design.frontend.fetch import Fetch
from tilewright.hw_rtl.design.frontend.queue import EngineQueue, status_layout
from tilewright.hw_rtl.design.row_memory import RowMemory
from tilewright.hw_rtl.registers import FAULT_BITS, Fault


def activity_signature(config: Config) -> wiring.Signature:
    """What happened in this cycle."""
    return wiring.Signature(
        {
            "engines": Out(status_layout(config)).array(len(machine_of(config).engines)),
            "dispatched": Out(1),
            "compute_step": Out(1),
            "read_bytes": Out(8),
            "write_bytes": Out(8),
        }
    )


class Core(wiring.Component):
    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "axi": Out(axi.memory_master(config.dram.bytes_per_cycle)),
                "dram_base": In(axi.DRAM_ADDRESS_BITS),
                "entry": In(axi.DRAM_ADDRESS_BITS),
                "aborting": In(1),
                "finished": Out(1),  # the bus is idle, and `fault` says how the program ended
                "fault": Out(FAULT_BITS),
                "activity": Out(activity_signature(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, machine = self._config, machine_of(self._config)
        m.submodules.bus = bus = Bus(config)
        m.submodules.fetch = fetch = Fetch(config)
        m.submodules.dispatch = dispatch = Dispatch(config)
        connect(m, bus.axi, flipped(self.axi))
        connect(m, fetch.bursts, bus.fetch)
        connect(m, bus.to_fetch, fetch.beats)
        connect(m, fetch.words, dispatch.fetched)
        m.d.comb += [
            bus.base.eq(self.dram_base),
            bus.stop.eq(self.aborting),
            fetch.entry.eq(self.entry),
            fetch.freed.eq(dispatch.freed),
        ]

        queues = {name: EngineQueue(config, name) for name in machine.engines}
        engines = {name: Engine(config, name) for name in machine.engines}
        for number, (name, engine) in enumerate(engines.items()):
            m.submodules[f"{name}_queue"] = queue = queues[name]
            m.submodules[f"{name}_engine"] = engine
            connect(m, getattr(dispatch, f"to_{name}"), queue.entries)
            connect(m, queue.instructions, engine.instructions)
            m.d.comb += [other.all_progress[number].eq(queue.progress) for other in queues.values()]
            m.d.comb += queue.retire.eq(engine.retire)
            m.d.comb += self.activity.engines[number].eq(queue.status)
        self._connect_bus(m, bus, engines)
        self._add_scratchpads(m, bus, engines)

        last = queues[machine.unit_of[End].engine].instructions
        ends = last.valid & last.ready & (last.payload.opcode == End.opcode)
        stop_cause = Mux(self.aborting, Fault.ABORTED, Fault.BUS_ERROR)
        m.d.comb += [
            self.finished.eq(ends | bus.stopped & bus.drained),
            self.fault.eq(Mux(bus.stopped, stop_cause, dispatch.fault)),
            self.activity.dispatched.eq(dispatch.dispatched),
            self.activity.compute_step.eq(engines[COMPUTE_ENGINE].stepping),
        ]
        self._count_bytes(m, bus)
        return m

    def _connect_bus(self, m: Module, bus: Bus, engines: dict[str, Engine]) -> None:
        completed = {
            "load": _closes(bus.to_activation),
            "weights": _closes(bus.to_weight) | _closes(bus.to_parameter),
            "store": bus.stored,
        }
        for name, completes in completed.items():
            connect(m, engines[name].bus.bursts, getattr(bus, name))
            m.d.comb += engines[name].bus.completed.eq(completes)

    def _add_scratchpads(self, m: Module, bus: Bus, engines: dict[str, Engine]) -> None:
        m.submodules.activations = activations = Activations(self._config)
        weights = self._add_rows(m, Memory.WEIGHT, bus.to_weight)
        parameters = self._add_rows(m, Memory.PARAMETER, bus.to_parameter)
        connect(m, bus.scratchpad, activations.store)
        connect(m, engines[COMPUTE_ENGINE].weights, weights.read)
        connect(m, engines[COMPUTE_ENGINE].parameters, parameters.read)
        for name, engine in engines.items():
            for port in (Port.INPUTS, Port.OTHERS, Port.RESULTS):
                if port in engine.ports:
                    connect(m, getattr(engine, port), getattr(activations, port_name(name, port)))
        beat = bus.to_activation.payload
        m.d.comb += [
            activations.load.address.eq(beat.address),
            activations.load.mask.eq(Mux(bus.to_activation.valid, beat.mask, 0)),
            activations.load.data.eq(beat.data),
        ]

    def _add_rows(self, m: Module, memory: Memory, beats: Any) -> RowMemory:
        config, beat_bytes = self._config, row_beat_bytes(memory, self._config)
        if config.dram.bytes_per_cycle < beat_bytes:
            config = config.override({"dram.bytes_per_cycle": beat_bytes})
            m.submodules[f"{memory}_joiner"] = joiner = Joiner(self._config, config)
            connect(m, beats, joiner.narrow)
            beats = joiner.wide
        m.submodules[f"{memory}_memory"] = rows = RowMemory(memory, config)
        connect(m, beats, rows.fill)
        return rows

    def _count_bytes(self, m: Module, bus: Bus) -> None:
        bus_bytes = self._config.dram.bytes_per_cycle
        with m.If(bus.to_fetch.valid):
            m.d.comb += self.activity.read_bytes.eq(fetch_beat_bytes(self._config))
        with m.Elif(bus.to_activation.valid):
            m.d.comb += self.activity.read_bytes.eq(bus_bytes)
        with m.Elif(bus.to_weight.valid):
            m.d.comb += self.activity.read_bytes.eq(row_bus_bytes(Memory.WEIGHT, self._config))
        with m.Elif(bus.to_parameter.valid):
            m.d.comb += self.activity.read_bytes.eq(row_bus_bytes(Memory.PARAMETER, self._config))
        with m.If(self.axi.wvalid & self.axi.wready):
            m.d.comb += self.activity.write_bytes.eq(bus_bytes)


def _closes(beats: Any) -> Value:
    return beats.valid & beats.payload.closes
