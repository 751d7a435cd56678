"""Users' own kernels on the accelerator: scheduling one for an intrinsic, and making its layers."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence

from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.accelerator.recipes import schedule_tiles
from tilewright.compiler.accelerator.tiling import Choice, Room, Searches, Tiler
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.link import Unit
from tilewright.compiler.loops.evaluate import Arrays, run_statements
from tilewright.compiler.loops.expr import GLOBAL, Buffer
from tilewright.compiler.loops.stmt import Allocate, For, Kernel, Stmt, blocks, statements
from tilewright.compiler.program import Layer
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.automatic import fit_block
from tilewright.compiler.schedule.tree import ScheduleError, is_scheduled
from tilewright.compiler.target import Target
from tilewright.compiler.tensorize.intrinsic import Intrinsic


def tensorize_for_accelerator(
    schedule: Schedule, block: str, intrinsics: Iterable[Intrinsic], target: Target
) -> Schedule:
    """A copy of the schedule with the block in the cheapest tiles of any of the intrinsics."""
    room = Room(frozenset(), target.config.sram.activation_banks, math.inf)
    searches, refusals = Searches(target.config), []
    choices: list[Choice] = []
    for intrinsic in intrinsics:
        try:
            tilers = [Tiler(fit, searches) for fit in fit_block(schedule, block, intrinsic)]
        except ScheduleError as error:
            refusals.append(str(error))
            continue
        refusal = f"cannot tensorize '{block}' with {intrinsic.name}"
        for stream in tilers[0].streams:
            if not target.copy_intrinsic(*stream.route, stream.pattern.dtype):
                refusals.insert(0, f"{refusal}: no intrinsic copies its '{stream.name}'")
                break
        else:
            choices += (choice for tiler in tilers for choice in tiler.choices(room))
            refusals.insert(0, f"{refusal}: no tile that it takes fits the loops and scratchpads")
    if not choices:
        raise ScheduleError(refusals[0])
    best = min(choices, key=lambda choice: choice.estimate.cycles)
    return schedule_tiles(best.fit, best.tiling, (), target)


def outside_planning(kernel: Kernel, target: Target) -> Kernel | None:
    """A kernel that the planner passed over, if it can use the accelerator all the same: its user
    has scheduled it, or padding fits it to an intrinsic of fixed extents."""
    if accelerator_calls(kernel.body):
        if not target.compute_intrinsics:
            raise ScheduleError(f"'{kernel.name}' is scheduled for the accelerator, not the host")
        return kernel
    fixed = [i for i in target.compute_intrinsics if len(i.flexible) < len(i.axes)]
    if not fixed or kernel.external or is_scheduled(kernel):
        return None
    schedule = Schedule(kernel)
    for block in blocks(kernel.body):
        with contextlib.suppress(ScheduleError):
            schedule = tensorize_for_accelerator(schedule, block.name, fixed, target)
    return schedule.kernel if schedule.trace else None


def accelerator_calls(body: Iterable[Stmt]) -> list[Intrinsic]:
    calls = (stmt.call for stmt, _ in statements(body) if isinstance(stmt, For) and stmt.call)
    return [c.intrinsic for c in calls if isinstance(c.intrinsic.implementation, Instructions)]


def kernel_units(
    kernel: Kernel, arguments: Sequence[Value], name: str, ops: tuple[str, ...], target: Target
) -> list[Unit]:
    """The layers of a scheduled kernel. Of its outermost nests, those that call accelerator
    intrinsics run there, those that read only constants run now, and the rest run on the host."""
    _check_scopes(kernel)
    values = dict(zip((*kernel.inputs, *kernel.outputs), arguments, strict=True))
    constants: Arrays = {}
    nests = []
    for stmt in (stmt for stmt in kernel.body if not isinstance(stmt, Allocate)):
        written, read = _buffers([stmt])
        is_known = all(b.data is not None or b in constants for b in read)
        is_plain = not accelerator_calls([stmt]) and {b.scope for b in written} == {GLOBAL}
        # A buffer that later nests add to is not a constant.
        later = _buffers(kernel.body[kernel.body.index(stmt) + 1 :])
        if is_known and is_plain and all(_is_settled(b, kernel, later) for b in written):
            run_statements([stmt], constants)
        else:
            nests.append(stmt)
    values |= {buffer: Value.constant(buffer.name, data) for buffer, data in constants.items()}

    units = []
    for on_chip, run in itertools.groupby(nests, key=_is_for_accelerator):
        body = tuple(run)
        written, read = _buffers(body)
        for stmt in body if on_chip else ():
            if not accelerator_calls([stmt]):
                raise ScheduleError(
                    f"block '{blocks([stmt])[0].name}' is not tensorized, and only intrinsics can "
                    "reach the scratchpads"
                )
        if lost := [buffer for buffer in read if buffer.scope != GLOBAL]:
            raise ScheduleError(
                f"'{lost[0].name}' would have to stay on chip while the host runs a block; "
                "cache it further in"
            )
        held = [s for s in kernel.body if isinstance(s, Allocate) and s.buffer in written]
        outputs = tuple(b for b in written if b.scope == GLOBAL)
        part = Kernel(
            kernel.name,
            tuple(read),
            outputs,
            (*(s for s in held if s.buffer not in outputs), *body),
        )
        values |= {
            b: Value(b.name, b.shape, b.dtype, b.data) for b in (*read, *outputs) if b not in values
        }
        given = tuple(values[buffer] for buffer in (*read, *outputs))
        if on_chip:
            used = [i.name for i in accelerator_calls(body) if i in target.compute_intrinsics]
            tiling = " + ".join(dict.fromkeys(used))
            layer = Layer(name, ops, "accel", part.macs, part, tiling=tiling)
            units.append(Unit(layer, given, banks=range(target.config.sram.activation_banks)))
        else:
            label = ", ".join(block.name for block in blocks(body))
            reason = "no accelerator intrinsic is tensorized into it"
            layer = Layer(f"{name} ({label})", ops, "host", part.macs, part, reason)
            units.append(Unit(layer, given))
    return units


def _is_settled(buffer: Buffer, kernel: Kernel, later: tuple[list[Buffer], list[Buffer]]) -> bool:
    writers = [block for block in blocks(kernel.body) if block.buffer is buffer]
    fixed = all(source.data is not None for block in writers for source in block.inputs)
    return buffer not in kernel.outputs and (buffer not in later[0] or fixed)


def _is_for_accelerator(stmt: Stmt) -> bool:
    """A block that touches a scratchpad has to be."""
    touched = (b for block in blocks([stmt]) for b in (block.buffer, *block.inputs))
    return bool(accelerator_calls([stmt])) or any(buffer.scope != GLOBAL for buffer in touched)


def _buffers(body: Sequence[Stmt]) -> tuple[list[Buffer], list[Buffer]]:
    """What statements write that outlives them, and what they read and do not write."""
    nested = {s.buffer for s, around in statements(body) if isinstance(s, Allocate) and around}
    written = dict.fromkeys(block.buffer for block in blocks(body))
    read = dict.fromkeys(b for block in blocks(body) for b in block.inputs if b not in written)
    return [buffer for buffer in written if buffer not in nested], list(read)


def _check_scopes(kernel: Kernel) -> None:
    for buffer in (*kernel.inputs, *kernel.outputs):
        if buffer.scope != GLOBAL:
            raise ScheduleError(f"the argument '{buffer.name}' must be in scope '{GLOBAL}'")
    for stmt, around in statements(kernel.body):
        if isinstance(stmt, Allocate) and stmt.buffer.scope == GLOBAL:
            in_accelerator_loop = around and _is_for_accelerator(around[0])
            if in_accelerator_loop or (not around and stmt.extents != stmt.buffer.shape):
                raise ScheduleError(
                    f"the accelerator cannot keep a window of '{stmt.buffer.name}' in DRAM; "
                    "move it on chip with set_scope"
                )
