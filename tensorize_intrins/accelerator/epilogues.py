"""What the array's intrinsics can go on to do with their int8 results."""

from typing import Any, NamedTuple

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import ElementwiseOp
from tilewright.accel.memories import Memory
from tilewright.accel.units.epilogue import FINAL_PREFIX
from tilewright.accel.units.systolic import fill_and_drain
from tilewright.compiler.accelerator.codegen.calls import PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Operand
from tilewright.tensorize_intrins.accelerator.arithmetic import OPERATIONS, looked_up
from tilewright.tensorize_intrins.accelerator.common import ON_CHIP


class Epilogue(NamedTuple):
    looks_up: bool = False
    op: ElementwiseOp | None = None
    """The operation with a second input, which comes after any table."""

    @property
    def combines(self) -> bool:
        return self.op is not None

    @property
    def suffix(self) -> str:
        """Of the intrinsic's name."""
        return "_lookup" * self.looks_up + ("" if self.op is None else f"_{self.op.name.lower()}")

    @property
    def operands(self) -> dict[str, Operand]:
        table = {"table": ON_CHIP} if self.looks_up else {}
        other = Operand(Memory.ACTIVATION, read_beside=True)
        return table | ({"other": other} if self.combines else {})

    def latency_cycles(self, config: Config) -> int:
        """Of an instruction of the array that ends with it."""
        filling = timing.TABLE_FILL_STEPS * self.looks_up + fill_and_drain(config)
        return filling + timing.pipeline_latency(self.looks_up, self.combines)

    def applied(self, result: Expr, *at: Var) -> Expr:
        """`at` are the axes of the result."""
        if self.looks_up:
            result = looked_up(result)
        if self.op is None:
            return result
        other = te.placeholder(tuple(axis.extent for axis in at), "int8", "other")
        return OPERATIONS[self.op](result, other[at], FINAL_PREFIX)

    def fields(self, call: PlacedCall) -> dict[str, Any]:
        """Those that are not scalars of the description. A partial sum has no epilogue yet."""
        fields: dict[str, Any] = {}
        if self.looks_up and call.last:
            fields |= {"looks_up": 1, "table": call.operands["table"].address}
        if self.op is not None and call.last:
            other = call.operands["other"]
            fields |= {"combines": 1, "op": ElementwiseOp(call.scalars.get("op", self.op))}
            fields |= {f"other_{axis}_stride": other.step(axis) for axis in "yx"}
            fields["other"] = other.address
        return fields


NO_EPILOGUE = Epilogue()


def table_epilogues(config: Config) -> list[Epilogue]:
    return [Epilogue(looks_up=True)] if config.units.lookup else []


def all_epilogues(config: Config) -> list[Epilogue]:
    """A table before a second input is for an activation before a residual add."""
    found = table_epilogues(config)
    if config.units.elementwise:
        found += [tabled._replace(op=ElementwiseOp.ADD) for tabled in found]
        found += [Epilogue(op=op) for op in OPERATIONS]
    return found
