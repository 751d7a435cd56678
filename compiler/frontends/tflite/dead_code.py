"""Dropping the operators that nothing needs, so that they are neither converted nor refused."""

from dataclasses import replace

from tilewright.compiler.frontends.tflite.model_file import FileOperator, FileTensor, ModelFile


def without_dead_operators(graph: ModelFile) -> ModelFile:
    """What writes a variable stays, since a later run may read that."""
    needed: set[FileTensor | None] = set(graph.outputs)
    variables = {t for op in graph.operators for t in op.inputs if t and t.is_variable}
    live = []
    for operator in reversed(graph.operators):
        is_read = any(tensor in needed or tensor in variables for tensor in operator.outputs)
        if is_read or _writes_variables(operator):
            needed.update(operator.inputs)
            live.append(operator)
    return replace(graph, operators=tuple(reversed(live)))


def _writes_variables(operator: FileOperator) -> bool:
    inner = (each for graph in operator.subgraphs for each in graph.all_operators())
    return any(
        each.kind == "ASSIGN_VARIABLE" or any(t and t.is_variable for t in each.inputs)
        for each in (operator, *inner)
    )
