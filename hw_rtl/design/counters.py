"""The read-only registers that describe a run."""

from typing import Any

from amaranth import Cat, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.accel.trace import FETCH_NAME
from tilewright.hw_rtl.design.core import activity_signature
from tilewright.hw_rtl.design.signals import delayed
from tilewright.hw_rtl.registers import (
    CONSTANTS,
    REGISTER_BITS,
    engine_register,
    register_map,
    stall_register,
)


def readings_signature(config: Config) -> wiring.Signature:
    registers = register_map(machine_of(config).engines).values()
    counted = (r.name for r in registers if not r.writable and r.name not in ("status", *CONSTANTS))
    return wiring.Signature(dict.fromkeys(counted, Out(REGISTER_BITS)))


class Counters(wiring.Component):
    """They count a cycle late, since events come from all over the design. A read takes as long."""

    def __init__(self, config: Config) -> None:
        self._engines = machine_of(config).engines
        super().__init__(
            {
                "activity": In(activity_signature(config)),
                "clear": In(1),
                "busy": In(1),
                "finished": In(1),
                "readings": Out(readings_signature(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        activity = self.activity
        events: dict[str, Value] = {
            "dispatched": activity.dispatched,
            "cycles": ~self.finished,
            "compute_steps": activity.compute_step,
        }
        for engine, status in zip(self._engines, activity.engines, strict=True):
            state = getattr(self.readings, engine_register(engine, "state"))
            m.d.comb += state.eq(Cat(status.queued, status.running, status.unmet))
            events[engine_register(engine, "retired")] = status.retire
            events[engine_register(engine, "busy")] = ~status.stall
            for number, cause in enumerate((*self._engines, FETCH_NAME)):
                events[stall_register(engine, cause)] = status.stall & (status.cause == number)

        amounts = {"read_bytes": activity.read_bytes, "write_bytes": activity.write_bytes}
        clears = delayed(m, self.clear, 1)
        for name in events | amounts:
            counter = getattr(self.readings, name)
            counts = delayed(m, self.busy & events.get(name, 1), 1)
            amount = delayed(m, amounts[name], 1) if name in amounts else 1
            with m.If(clears):
                m.d.sync += counter.eq(0)
            with m.Elif(counts):
                m.d.sync += counter.eq(counter + amount)
        return m
