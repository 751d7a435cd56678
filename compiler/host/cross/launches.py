"""The functions that run a model with the accelerator, through the exported C driver."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tilewright.accel.driver import DriverResult
from tilewright.accel.machine import machine_of
from tilewright.compiler.host.codegen.builder import POINTER, Value
from tilewright.compiler.host.cross.routine import Routine
from tilewright.compiler.host.cross.turns import Turn
from tilewright.compiler.host.cross.upkeep import SharedLines
from tilewright.compiler.program import Program

DRIVER = """
declare signext i32 @tw_model_ready(ptr, i32 signext, i32 signext)
declare void @tw_model_start(ptr, i32 signext, i32 signext)
declare signext i32 @tw_model_wait(ptr, i32 signext, i32 signext, i32 signext)
declare signext i32 @tw_model_timeout_polls()
declare void @tw_model_clean(ptr, i32 signext)
declare void @tw_model_invalidate(ptr, i32 signext)
declare signext i32 @tw_abort(ptr)
"""
_NO_RUN = 0
"""In place of the number of the next turn, when no launch is waiting to be followed up."""


class Launches:
    """A run is resumable: the number of its next turn is kept in the memory, at `next_turn`."""

    def __init__(self, program: Program, turns: Sequence[Turn], next_turn: int) -> None:
        self._program, self._turns, self._next_turn = program, turns, next_turn
        self._shared = SharedLines(program)

    def take_over_memory(self, routine: Routine) -> None:
        """Until now, any of its lines may be dirty."""
        self._set_next_turn(routine, _NO_RUN)
        _call_hook(routine, "tw_model_clean", [range(self._program.dram_bytes)])

    def define_reset(self, routine: Routine, symbol: str) -> None:
        spans = [
            range(each.address, each.address + each.size_bytes) for each in self._program.state
        ]
        self._set_next_turn(routine, _NO_RUN)
        with self._upkeep(routine, touched=spans, written=spans):
            routine.fill(self._program.initial_state)
        routine.define(symbol, [routine.memory], None)

    def define_start(self, routine: Routine, symbol: str) -> None:
        inputs, (device, base) = routine.pointers(len(self._program.inputs)), _device(routine)
        fingerprint = routine.number(machine_of(self._program.config).fingerprint_word)
        routine.return_on_error(routine.call("tw_model_ready", device, fingerprint, base))
        self._set_next_turn(routine, _NO_RUN)
        self._take_turn(routine, 0, inputs, device, base)
        routine.define(symbol, [*inputs, routine.memory, device, base], DriverResult.OK)

    def define_wait(self, routine: Routine, symbol: str) -> None:
        function = routine.function
        outputs, (device, base) = routine.pointers(len(self._program.outputs)), _device(routine)
        max_polls, next_turn = function.fresh("int32"), routine.pointer(self._next_turn)
        is_idle = function.load(next_turn, "int32").equals(_NO_RUN)
        function.return_if(is_idle, routine.number(DriverResult.IDLE))
        for number, segment in enumerate(self._program.segments, start=1):
            with function.when(function.load(next_turn, "int32").equals(number)):
                entry = routine.number(segment.entry)
                result = routine.call("tw_model_wait", device, base, entry, max_polls)
                function.return_if(result.equals(DriverResult.BUSY), result)
                self._set_next_turn(routine, _NO_RUN)
                routine.return_on_error(result)
                ports = outputs if self._turns[number].launch is None else []
                self._take_turn(routine, number, ports, device, base)
        # Memory that was never loaded may hold a number that no turn has.
        has_ended = function.load(next_turn, "int32").equals(_NO_RUN)
        result = has_ended.select(routine.number(DriverResult.OK), DriverResult.IDLE)
        routine.define(symbol, [*outputs, routine.memory, device, base, max_polls], result)

    def define_run(self, routine: Routine, symbol: str, start: str, wait: str) -> None:
        inputs = routine.pointers(len(self._program.inputs))
        outputs, (device, base) = routine.pointers(len(self._program.outputs)), _device(routine)
        place = routine.memory, device, base
        routine.return_on_error(routine.call(start, *inputs, *place))
        result = routine.call(wait, *outputs, *place, routine.call("tw_model_timeout_polls"))
        routine.function.return_if(result.differs(DriverResult.BUSY), result)
        routine.return_on_error(routine.call("tw_abort", device))
        routine.define(symbol, [*inputs, *outputs, *place], DriverResult.TIMEOUT)

    def _take_turn(
        self, routine: Routine, number: int, ports: Sequence[Value], device: Value, base: Value
    ) -> None:
        turn = self._turns[number]
        accesses = list(turn.accesses())
        written = [span for span, writes in accesses if writes]
        with self._upkeep(routine, touched=[span for span, _ in accesses], written=written):
            result = routine.call(turn.symbol, *ports, routine.memory)
        routine.return_on_error(result)
        if turn.launch:
            self._set_next_turn(routine, number + 1)  # first, since its interrupt may come at once
            routine.call_void("tw_model_start", device, base, routine.number(turn.launch.entry))

    @contextmanager
    def _upkeep(
        self, routine: Routine, *, touched: Sequence[range], written: Sequence[range]
    ) -> Iterator[None]:
        _call_hook(routine, "tw_model_invalidate", self._shared.to_invalidate(touched))
        yield
        _call_hook(routine, "tw_model_clean", self._shared.to_clean(written))

    def _set_next_turn(self, routine: Routine, number: int) -> None:
        routine.function.store(routine.pointer(self._next_turn), routine.number(number))


def _device(routine: Routine) -> tuple[Value, Value]:
    """Parameters for the registers, and for the bus address of the memory."""
    return routine.function.fresh(POINTER), routine.function.fresh("int32")


def _call_hook(routine: Routine, hook: str, spans: Iterable[range]) -> None:
    for span in spans:
        routine.call_void(hook, routine.pointer(span.start), routine.number(len(span)))
