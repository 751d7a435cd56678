"""Code for non-maximum suppression, with the arithmetic of onnxruntime's in the same order."""

from typing import NamedTuple

from tilewright.compiler.host.codegen.builder import INDEX, Value
from tilewright.compiler.host.codegen.frames import Array, Frame
from tilewright.compiler.host.codegen.functions import cast
from tilewright.compiler.host.codegen.sort_keys import Order
from tilewright.compiler.host.codegen.sorter import Sorter
from tilewright.compiler.loops.algorithms import Suppression

_NUMBERS_IN_A_BOX = 4
_NUMBERS_IN_A_ROW = 3


class _Box(NamedTuple):
    """Overlap is the same whichever of the two axes is called x."""

    left: Value
    top: Value
    right: Value
    bottom: Value

    @property
    def area(self) -> Value:
        return (self.right - self.left) * (self.bottom - self.top)


class _KeptBoxes:
    """An array for each side, so that a candidate meets a vector of boxes at a time."""

    def __init__(self, frame: Frame, capacity: int) -> None:
        self._function, self._lanes = frame.function, frame.lanes
        self._sides = [frame.scratch("float32", capacity + frame.lanes) for _ in _Box._fields]
        self.length = frame.function.variable(0)

    def append(self, box: _Box) -> None:
        end = self.length.get()
        for sides, side in zip(self._sides, box, strict=True):
            # Zeros fill the rest of the last vector with empty boxes, which overlap nothing.
            sides[end + 1] = side.like(0).broadcast(self._lanes)
            sides[end] = side
        self.length.set(end + 1)

    def leave_room_for(self, box: _Box, max_overlap: Value) -> Value:
        function, lanes = self._function, self._lanes
        first, is_free = function.variable(0), function.variable(function.constant(1, "bool"))
        with function.repeating(lambda: is_free.get() & (first.get() < self.length.get())):
            others = _Box(*(sides.vector(first.get(), lanes) for sides in self._sides))
            is_free.set(_overlaps(box, others, max_overlap).any_lane() ^ 1)
            first.set(first.get() + lanes)
        return is_free.get()


def emit_suppression(suppression: Suppression, frame: Frame) -> None:
    function, (boxes, scores, max_overlap, *min_score, output) = frame.function, frame.arguments
    order = Order(scores.dtype, descending=True)
    candidates = Sorter(frame, order.key_dtype, suppression.boxes, keeps_positions=True)
    kept, written = _KeptBoxes(frame, suppression.count), function.variable(0)

    def write(number: Value) -> None:
        output[written.get()] = number
        written.set(written.get() + 1)

    def gather_candidates(row: Array) -> None:
        candidates.length.set(0)
        with function.counting(suppression.boxes) as index:
            score = row[index]
            with function.when(score > min_score[0][0] if min_score else None):
                candidates.append(order.key(score), index)

    def choose(image: Value, label: Value) -> None:
        tried = function.variable(0)
        kept.length.set(0)
        with function.repeating(
            lambda: (
                (tried.get() < candidates.length.get()) & (kept.length.get() < suppression.count)
            )
        ):
            index = cast(candidates.positions[tried.get()], INDEX)
            numbers = boxes.after((image * suppression.boxes + index) * _NUMBERS_IN_A_BOX)
            box = _read_box(numbers, suppression.centred)
            with function.when(kept.leave_room_for(box, max_overlap[0])):
                kept.append(box)
                for number in (image, label, index):
                    write(number)
            tried.set(tried.get() + 1)

    with (
        function.counting(suppression.batch) as image,
        function.counting(suppression.classes) as label,
    ):
        gather_candidates(scores.after((image * suppression.classes + label) * suppression.boxes))
        candidates.sort()
        choose(image, label)
    with function.repeating(lambda: written.get() < suppression.rows * _NUMBERS_IN_A_ROW):
        write(function.constant(-1, INDEX))


def _read_box(numbers: Array, centred: bool) -> _Box:
    a, b, c, d = (numbers[side] for side in range(_NUMBERS_IN_A_BOX))
    if centred:
        return _Box(a - c / 2, b - d / 2, a + c / 2, b + d / 2)
    return _Box(_least(a, c), _least(b, d), _greatest(a, c), _greatest(b, d))


def _overlaps(a: _Box, b: _Box, max_overlap: Value) -> Value:
    width = _least(a.right, b.right) - _greatest(a.left, b.left)
    height = _least(a.bottom, b.bottom) - _greatest(a.top, b.top)
    shared = width * height
    return (width > 0) & (height > 0) & (shared / (a.area + b.area - shared) > max_overlap)


def _least(a: Value, b: Value) -> Value:
    return (b < a).select(b, a)


def _greatest(a: Value, b: Value) -> Value:
    return (a < b).select(b, a)
