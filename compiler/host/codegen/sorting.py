"""Code for sorting rows, and for taking the first few of each without sorting the rest."""

from tilewright.compiler.host.codegen.builder import Value
from tilewright.compiler.host.codegen.frames import Array, Frame
from tilewright.compiler.host.codegen.sort_keys import Order
from tilewright.compiler.host.codegen.sorter import Sorter
from tilewright.compiler.loops.algorithms import Sorting


def emit_sorting(sorting: Sorting, frame: Frame) -> None:
    function, (values, output) = frame.function, frame.arguments
    outer, length, inner = sorting.rows
    with function.counting(outer) as block, function.counting(inner) as column:
        row = _Row(sorting, frame, values.after(block * (length * inner) + column, stride=inner))
        results = output.after(block * (sorting.count * inner) + column, stride=inner)
        row.sort_the_start()
        if sorting.capacity < length:
            row.sift_the_rest()
        if sorting.gives_positions:
            row.write_positions(results)
        else:
            row.write_values(results)


class _Row:
    def __init__(self, sorting: Sorting, frame: Frame, values: Array) -> None:
        self._sorting, self._function, self._values = sorting, frame.function, values
        self._lanes = frame.lanes if values.stride == 1 else 1
        self._order = Order(values.dtype, sorting.descending)
        self._sorter = Sorter(
            frame, self._order.key_dtype, sorting.capacity, sorting.gives_positions
        )

    def sort_the_start(self) -> None:
        """As much of the row as the sorter holds."""

        def take(index: Value, lanes: int) -> None:
            self._sorter.append(self._order.key(self._values.vector(index, lanes)), index)

        self._function.in_vectors(self._sorting.capacity, self._lanes, take)
        self._sorter.sort()

    def sift_the_rest(self) -> None:
        """Keep the best `count`, gather what beats the last of those until the sorter is full, and
        sort again. A round takes in `count` or more, so the time is linear in any order."""
        function, sorter, sorting = self._function, self._sorter, self._sorting
        seen = function.variable(sorting.capacity)

        def has_more() -> Value:
            return seen.get() < sorting.rows.length

        with function.repeating(has_more):
            sorter.length.set(sorting.count)
            to_beat = sorter.keys[sorting.count - 1]
            with function.repeating(lambda: has_more() & (sorter.length.get() < sorting.capacity)):
                index = seen.get()
                key = self._order.key(self._values[index])
                with function.when(key < to_beat):
                    sorter.append(key, index)
                seen.set(index + 1)
            sorter.sort()

    def write_positions(self, results: Array) -> None:
        def write(index: Value, lanes: int) -> None:
            results[index] = self._sorter.positions.vector(index, lanes)

        self._function.in_vectors(self._sorting.count, self._lanes, write)

    def write_values(self, results: Array) -> None:
        shared = self._order.shared_keys
        was_seen = self._function.variable(self._function.constant(0, "bool"))

        def write(index: Value, lanes: int) -> None:
            keys = self._sorter.keys.vector(index, lanes)
            results[index] = self._order.element(keys)
            for key in shared:
                was_seen.set(was_seen.get() | keys.equals(key).any_lane())

        self._function.in_vectors(self._sorting.count, self._lanes, write)
        with self._function.when(was_seen.get()):
            for key in shared:
                self._restore(key, results)

    def _restore(self, key: int, results: Array) -> None:
        """The elements that share a key differ in their bits, so they come from the row again."""
        function, source = self._function, self._function.variable(0)
        with (
            function.counting(self._sorting.count) as index,
            function.when(self._sorter.keys[index].equals(key)),
        ):
            with function.repeating(
                lambda: self._order.key(self._values[source.get()]).differs(key)
            ):
                source.set(source.get() + 1)
            results[index] = self._values[source.get()]
            source.set(source.get() + 1)
