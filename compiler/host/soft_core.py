"""What a kernel costs an RV32IM core, beyond the operations that any core has to do.

It has no floating point, and neither divides nor counts zeros in a cycle. The figures are cycles of
a VexRiscv with libgcc and picolibc, from benchmarks/soft_core.py, which times one function at once.
"""

from tilewright.compiler.host.cost import total_cost
from tilewright.compiler.loops.expr import Call, Cast, Expr, Reduce
from tilewright.compiler.loops.kernel import Kernel

_FLOAT32 = {
    **{"add": 115, "subtract": 120, "multiply": 160, "divide": 290, "sqrt": 380},
    **{"minimum": 95, "maximum": 95, "less": 50, "less_equal": 50, "equal": 35},
    **{"floor": 35, "ceil": 35, "round_away": 30, "round_even": 270},
    **{"exp": 3200, "log": 3400, "tanh": 6000, "erf": 9700},
    **{"sin": 5400, "cos": 5400, "power": 18_500},
}
_FLOAT64_FACTOR = 2
"""From 1.2 for an add to 4 for a logarithm."""
_FROM_INTEGER, _TO_INTEGER, _BETWEEN_FLOATS = 70, 170, 55

_INT32 = {"divide": 45, "divide_rounded": 50, "leading_zeros": 35}
_INT64 = {
    **{"divide": 240, "divide_rounded": 260, "leading_zeros": 40},
    **{"shift_left": 20, "shift_right": 20},
    **{"rescale_double": 45, "rescale_away": 35, "rescale_even": 35},
}


def software_cycles(kernel: Kernel) -> int:
    return total_cost(kernel, _cycles, store_cost=0)


def _cycles(node: Expr) -> int:
    match node:
        case Call():
            return _of_function(node.function, node.arguments[-1].dtype)
        case Reduce():
            return _of_function(node.reducer, node.dtype)
        case Cast() if _is_float(node.value.dtype):
            return _BETWEEN_FLOATS if _is_float(node.dtype) else _TO_INTEGER
        case Cast() if _is_float(node.dtype):
            return _FROM_INTEGER
    return 0


def _of_function(name: str, dtype: str) -> int:
    if _is_float(dtype):
        return _FLOAT32.get(name, 0) * (_FLOAT64_FACTOR if dtype == "float64" else 1)
    return (_INT64 if dtype == "int64" else _INT32).get(name, 0)


def _is_float(dtype: str) -> bool:
    return dtype.startswith("float")
