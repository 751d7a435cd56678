"""Doing without copies, wherever addressing can do their work.

Those that read a copy can read its source instead: a convolution reads a slice where it lies, and
two transposes cancel. Those that make its source can write to its target instead: a convolution
puts its result in its place in a concatenation.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.partition.boxes import Box, Strided, box_kernel, strided_buffer
from tilewright.compiler.partition.cutting import interleaved
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.schedule.arguments import substituted


def box_stage(box: Box, name: str, ops: tuple[str, ...], templates: Templates) -> Stage:
    kernel, arguments, offsets = box_kernel(box, "_".join(ops) or name)
    return Stage(name, ops, 0, kernel, arguments, templates.of(kernel), offsets)


def with_fewest_copies(
    regions: Sequence[Region], outputs: Collection[Value], templates: Templates
) -> list[Region]:
    """The copies that are left become stages. A region that has none left is dropped."""
    if not any(region.copies for region in regions):
        return list(regions)
    steps = {region: [_Step(work) for work in region.stages or region.copies] for region in regions}
    fixed = {*outputs, *(v for region in regions if not steps[region] for v in region.arguments)}
    _Remover(list(steps.values()), fixed, templates).remove_copies()

    found = []
    for region, own in steps.items():
        copies = interleaved([step.work for step in own if isinstance(step.work, Box)])
        stages = (
            *(step.work for step in own if isinstance(step.work, Stage)),
            *(box_stage(copy, region.name, region.ops, templates) for copy in copies),
        )
        if stages or not own:
            found.append(replace(region, stages=stages, copies=()))
    return found


@dataclass(eq=False)
class _Step:
    work: Stage | Box | None
    """None once it has been done without."""


class _Digit(NamedTuple):
    """A loop of a copy, as a digit of the positions in the value that goes away."""

    extent: int
    stride: int
    new_stride: int


class _Relocation(NamedTuple):
    """Where the elements of a value are to be found once it is gone."""

    gone: Value
    digits: tuple[_Digit, ...]
    """Most significant first."""
    place: Strided

    @classmethod
    def of(cls, shape: Sequence[int], whole: Strided, place: Strided) -> _Relocation:
        digits = map(_Digit, shape, whole.strides, place.strides)
        return cls(whole.value, tuple(sorted(digits, key=lambda digit: -digit.stride)), place)

    def applied(self, shape: Sequence[int], access: Strided) -> Strided | None:
        """The same elements in their new place. They are evenly spaced there too unless some digit
        of their positions carries into the next."""
        if access.value is not self.gone:
            return access
        offset, strides = self.place.offset, [0] * len(shape)
        for extent, stride, new_stride in self.digits:
            first = access.offset // stride % extent
            steps = [step // stride % extent for step in access.strides]
            if first + sum((n - 1) * step for n, step in zip(shape, steps, strict=True)) >= extent:
                return None
            offset += first * new_stride
            strides = [s + step * new_stride for s, step in zip(strides, steps, strict=True)]
        return Strided(self.place.value, offset, tuple(strides))


class _Remover:
    def __init__(self, regions: list[list[_Step]], fixed: set[Value], templates: Templates) -> None:
        """`fixed` values have to be stored as they are, for the host or the user."""
        self._regions, self._fixed, self._templates = regions, fixed, templates
        self._users: defaultdict[Value, dict[_Step, None]] = defaultdict(dict)
        for step in itertools.chain(*regions):
            self._note_uses(step)

    def remove_copies(self) -> None:
        """Doing without one part of a concatenation can rule out another, so large ones lead."""
        for step in itertools.chain(*self._regions):
            if isinstance(copy := step.work, Box):
                self._try_without(step, copy.shape, copy.target, copy.sources[0])
        for steps in reversed(self._regions):
            _join_neighbours(steps)
            for step in sorted(steps, key=_copied_elements)[::-1]:
                if isinstance(copy := step.work, Box) and self._is_computed(copy.sources[0].value):
                    self._try_without(step, copy.shape, copy.sources[0], copy.target)

    def _is_computed(self, value: Value) -> bool:
        return any(step.work and _values(step.work)[-1] is value for step in self._users[value])

    def _try_without(self, copy: _Step, shape: Sequence[int], gone: Strided, kept: Strided) -> None:
        """If every other step that touches one end of the copy can use the other end, they do."""
        if gone.value in self._fixed or kept.value.data is not None or not gone.is_whole(shape):
            return
        relocation, changed = _Relocation.of(shape, gone, kept), {}
        for step in self._users[gone.value]:
            if step is copy or step.work is None:
                continue
            work: Stage | Box | None
            if isinstance(step.work, Box):
                work = _relocated_copy(step.work, relocation)
            else:
                work = _relocated_stage(step.work, relocation, self._templates)
            # An instruction's output may not lie between the bytes of its input.
            if work is None or _values(work)[-1] in _values(work)[:-1]:
                return
            changed[step] = work
        copy.work = None
        for step, step.work in changed.items():
            self._note_uses(step)

    def _note_uses(self, step: _Step) -> None:
        for value in _values(step.work) if step.work else ():
            self._users[value][step] = None


def _join_neighbours(steps: Sequence[_Step]) -> None:
    """A concatenation of the parts of a split then copies the whole tensor."""
    for first, second in itertools.pairwise(steps):
        if not (isinstance(first.work, Box) and isinstance(second.work, Box)):
            continue
        if both := first.work.followed_by(second.work):
            first.work, second.work = None, both.simplified()


def _copied_elements(step: _Step) -> int:
    return math.prod(step.work.shape) if isinstance(step.work, Box) else 0


def _values(work: Stage | Box) -> Sequence[Value]:
    """Those that it reads, then the one that it writes."""
    return work.arguments if isinstance(work, Stage) else [a.value for a in work.accesses]


def _relocated_copy(copy: Box, relocation: _Relocation) -> Box | None:
    copy = _split_at_digits(copy, relocation)
    source, target = (relocation.applied(copy.shape, access) for access in copy.accesses)
    if source is None or target is None:
        return None
    moved = Box(copy.shape, target, (source,)).simplified()
    # A store cannot skip bytes.
    return None if moved.target.strides[-1] > copy.target.strides[-1] else moved


def _split_at_digits(copy: Box, relocation: _Relocation) -> Box:
    """A loop that spans several digits becomes a loop for each, if they divide it."""
    followed = next(access for access in copy.accesses if access.value is relocation.gone)
    loops = []
    for axis, (extent, stride) in enumerate(zip(copy.shape, followed.strides, strict=True)):
        counts = (digit.stride // stride for digit in relocation.digits if stride)
        ends = [1]
        for count in sorted(counts):
            if ends[-1] < count < extent and not count % ends[-1] and not extent % count:
                ends.append(count)
        pairs = list(itertools.pairwise([*ends, extent]))
        loops += [(axis, stop // start, start) for start, stop in reversed(pairs)]
    accesses = [
        access._replace(strides=tuple(access.strides[axis] * factor for axis, _, factor in loops))
        for access in copy.accesses
    ]
    return copy.with_accesses([extent for _, extent, _ in loops], accesses)


def _relocated_stage(stage: Stage, relocation: _Relocation, templates: Templates) -> Stage | None:
    """It is matched again, and may not lose more cycles than the copy would have taken."""
    buffers: dict[Buffer, Buffer] = {}
    arguments, offsets = list(stage.arguments), list(stage.offsets)
    for number, buffer, access in _accesses_to(relocation.gone, stage):
        moved = relocation.applied(buffer.shape, access)
        if moved is None:
            return None
        new = strided_buffer(buffer, moved.strides)
        if new.stored_strides[-1:] > (1,) and not stage.packs_activations:
            return None
        if new.strides != buffer.strides:
            buffers[buffer] = new
        arguments[number], offsets[number] = moved.value, moved.offset * buffer.item_bytes
    relocated = replace(stage, arguments=tuple(arguments), offsets=tuple(offsets))
    if not buffers:
        return relocated
    kernel = substituted(stage.kernel, buffers)
    template, before = templates.restrided(kernel, stage.template), stage.template.options[0]
    if not template.options or template.options[0].packs_activations > before.packs_activations:
        return None
    copy_cycles = math.ceil(relocation.gone.size_bytes / templates.accelerator.config.lanes)
    if template.options[0].untiled_cycles > before.untiled_cycles + copy_cycles:
        return None
    return replace(relocated, kernel=kernel, template=template)


def _accesses_to(value: Value, stage: Stage) -> Iterator[tuple[int, Buffer, Strided]]:
    """Each with its position among the stage's arguments."""
    for number, buffer in enumerate(stage.buffers):
        if stage.arguments[number] is value:
            offset = stage.offsets[number] // buffer.item_bytes
            yield number, buffer, Strided(value, offset, buffer.stored_strides)
