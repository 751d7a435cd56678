"""The design for netlists: like real SRAM, its memories have no initial contents."""

from typing import Any

from amaranth.hdl import Fragment, MemoryInstance

from tilewright.accel.machine import machine_of
from tilewright.hw_rtl.design.top import Accelerator
from tilewright.hw_rtl.names import submodule_name


class UninitialisedAccelerator(Accelerator):
    """Amaranth 0.5 writes out a zero for every bit of a memory, which takes minutes per MiB, and
    has no public way to leave them out. This leaves each `$meminit_v2` cell empty, for the caller
    to delete. A plug-in unit's memories stay as its author wrote them, since one may be a table.
    Amaranth's own simulator cannot run the result."""

    def elaborate(self, platform: Any) -> Fragment:
        top = Fragment.get(super().elaborate(platform), platform)
        plug_ins = {submodule_name(unit) for unit in machine_of(self._config).plug_ins}
        pending = [top]
        while pending:
            fragment = pending.pop()
            pending += [child for child, name, _ in fragment.subfragments if name not in plug_ins]
            if isinstance(fragment, MemoryInstance):
                fragment._data.init._raw = []
        return top
