"""Graphs, patterns and pipelines: the graph level of the compiler, as users see it."""

from tilewright.compiler import pipeline as _pipeline
from tilewright.compiler.checks import checked
from tilewright.compiler.graph import external as _external
from tilewright.compiler.graph import patterns as _patterns
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.external import CallExternal, CallKernel
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.ops import by_name as _by_name
from tilewright.compiler.passes import bind_parameters as _binding
from tilewright.compiler.pipeline import Pipeline, print_ir
from tilewright.compiler.records.apply import apply_tuning
from tilewright.modules import tuning_pipeline as _registers_its_pipeline  # noqa: F401

__all__ = [
    "CallExternal",
    "CallKernel",
    "Graph",
    "GraphBuilder",
    "OpKind",
    "Operator",
    "Pipeline",
    "apply_tuning",
    "bind_parameters",
    "get_pipeline",
    "is_constant",
    "is_op",
    "op",
    "operator",
    "print_ir",
    "register_backend",
    "register_function",
    "register_kernel",
    "register_pipeline",
    "rewrite",
    "wildcard",
]

bind_parameters = checked(_binding.bind_parameters)
get_pipeline = checked(_pipeline.get_pipeline)
is_constant = checked(_patterns.is_constant)
is_op = checked(_patterns.is_op)
op = checked(_by_name.op)
register_backend = checked(_external.register_backend)
register_function = checked(_external.register_function)
register_kernel = checked(_external.register_kernel)
register_pipeline = checked(_pipeline.register_pipeline)
rewrite = checked(_patterns.rewrite)
wildcard = checked(_patterns.wildcard)
