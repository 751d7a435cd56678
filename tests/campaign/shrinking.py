"""From a case that fails to a smaller one that fails in the same way.

It tries simpler cases in turn, and starts again from the first that still fails. LiteRT runs each
anew, so a cut that spoils the model is only a cut that does not fail.
"""

import contextlib
from dataclasses import replace

import tilewright as tw
from campaign import checks
from campaign.worker import HUNG, NO_ORACLE, Lost
from support.tflite_models import packed, unpacked
from tilewright.hw_rtl.netlist import design_key


def shrunk(case, outcome, worker):
    """The smaller case, and its outcome. A hang stays, since each try would wait it out."""
    if outcome.failure in (HUNG, NO_ORACLE):
        return case, outcome
    for simpler_cases in (_ending_earlier, _starting_later, _on_plainer_machines):
        while True:
            tried = ((other, worker.outcome(other)) for other in simpler_cases(case, worker))
            found = next((pair for pair in tried if pair[1].failure == outcome.failure), None)
            if found is None:
                break
            case, outcome = found
    return case, outcome


def _ending_earlier(case, worker):
    """Each has one operator's result for its only output."""
    graph = unpacked(case.model).subgraphs[0]
    for result in (int(index) for operator in graph.operators for index in operator.outputs):
        other = _cut(case, [result], {})
        if _size(other) < _size(case):
            yield other


def _starting_later(case, worker):
    """Each has an input in place of one operator's result, with the values that it had."""
    graph = unpacked(case.model).subgraphs[0]
    outputs = list(map(int, graph.outputs))
    results = [int(i) for op in reversed(graph.operators) for i in op.outputs if i not in outputs]
    try:
        values = worker.call(checks.tensor_values, case, results)
    except Lost:
        return
    for result, array in zip(results, values, strict=True):
        other = _cut(case, outputs, {result: array})
        if _size(other) < _size(case):
            yield other


def _on_plainer_machines(case, worker):
    """Each has more keys at their defaults: all, a section or one. For the RTL, none is a build."""
    defaults = tw.Config().to_dict()
    changed = [key for key in defaults if case.keys[key] != defaults[key]]
    sections = {key.partition(".")[0] for key in changed}
    groups = [[key for key in changed if key.startswith(name)] for name in ["", *sorted(sections)]]
    for keys in dict.fromkeys(map(tuple, [*groups, *([key] for key in changed)])):
        other = replace(case, keys=case.keys | {key: defaults[key] for key in keys})
        with contextlib.suppress(tw.TilewrightError):  # Some keys depend on others.
            is_same_build = design_key(other.config) == design_key(case.config)
            if keys and (is_same_build or case.back_pressure_seed is None):
                yield other


def _cut(case, outputs, new_inputs):
    """Only the operators between some inputs, old or new, and these outputs."""
    file = unpacked(case.model)
    graph, needed, kept = file.subgraphs[0], set(outputs), []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs) - new_inputs.keys():
            kept.insert(0, operator)
            needed.update(map(int, operator.inputs))
    given = dict(zip(map(int, graph.inputs), case.samples, strict=True)) | new_inputs
    made = {index for operator in kept for index in operator.outputs}
    samples = {index: array for index, array in given.items() if index in needed - made}
    for index, array in samples.items():
        graph.tensors[index].shape = list(array.shape)
    graph.operators, graph.inputs, graph.outputs = kept, list(samples), outputs
    return replace(case, model=packed(file), samples=list(samples.values()))


def _size(case):
    graph = unpacked(case.model).subgraphs[0]
    return len(graph.operators), len(graph.outputs)
