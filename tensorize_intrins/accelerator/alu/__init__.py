"""Any integer block on the ALU, as an intrinsic that is derived from the block itself.

`describe` makes the intrinsic. `primitives` and `fusing` turn its expression into `steps`, each of
which is one instruction. `routine` gives their results rows, `hoisting` moves reused operands there
too, `emit` runs them over a call, a chunk at a time, and `cycles` estimates what that takes.
"""

from collections.abc import Sequence

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.intrinsics import Derived, Family
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.ranges import Ranges
from tilewright.compiler.loops.stmt import Block


def family(config: Config) -> Family:
    def derive(block: Block, loops: Sequence[Var], ranges: Ranges) -> Derived:
        # Many models have no work for the ALU, and need not wait for it to be imported.
        from tilewright.tensorize_intrins.accelerator.alu.describe import derived

        return derived(block, loops, ranges, config)

    return Family("alu", derive)
