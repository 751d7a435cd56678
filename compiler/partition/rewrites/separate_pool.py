"""A maximum over windows that overlap, as one along the rows and then one down the columns."""

from collections.abc import Iterator

from tilewright.accel.config import Config
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Buffer, Load
from tilewright.compiler.loops.index import Var, as_index
from tilewright.compiler.partition.rewrites.sliding import Form, Sliding


def separate_pool(pool: Sliding, config: Config) -> Iterator[Form]:
    fold = pool.fold
    if fold.reducer != "maximum" or fold.term is not pool.tap or len(fold.axes) != 2:
        return
    (n, y, x, c), (ky, kx), height = pool.loops, pool.taps, pool.read.buffer.shape[1]
    if height * kx.extent + y.extent * ky.extent >= y.extent * ky.extent * kx.extent:
        return
    sample, row, column, channel = pool.read.indices
    of_rows = [guard for guard in pool.guards if guard.position == row]
    of_columns = [guard for guard in pool.guards if guard.position != row]

    line = Var("line", height)
    along = Buffer("along_rows", (n.extent, height, x.extent, c.extent), fold.dtype)
    tap = pool.padded(Load(pool.read.buffer, (sample, as_index(line), column, channel)), of_columns)
    largest = te.clamp(te.max(tap, kx), -128, 127)  # The unit always clamps.
    first = pool.kernel_of(along, (n, line, x, c), largest, along.name)
    tap = pool.padded(Load(along, (sample, row, as_index(x), as_index(c))), of_rows)
    yield Form((pool.with_window(tap, [ky]),), first)
