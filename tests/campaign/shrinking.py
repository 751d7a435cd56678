"""From a case that fails to a smaller one that fails in the same way.

It tries simpler cases in turn, and starts again from the first that still fails. The oracle runs
each anew, so a cut that spoils the model is only a cut that does not fail.
"""

import contextlib
from dataclasses import replace

import tilewright as tw
from campaign.worker import HUNG, NO_ORACLE, Lost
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
    for result in case.files.results(case.model):
        other = _cut(case, [result], {})
        if _size(other) < _size(case):
            yield other


def _starting_later(case, worker):
    """Each has an input in place of one operator's result, with the values that it had."""
    outputs = case.files.outputs(case.model)
    results = [each for each in reversed(case.files.results(case.model)) if each not in outputs]
    try:
        values = worker.call(case.files.tensor_values, case.model, case.samples, results)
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
    model, samples = case.files.cut(case.model, case.samples, outputs, new_inputs)
    return replace(case, model=model, samples=samples)


def _size(case):
    return len(case.files.operators(case.model)), len(case.files.outputs(case.model))
