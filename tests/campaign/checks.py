"""What one case must satisfy. These functions run in a worker."""

import traceback
from typing import NamedTuple

import tilewright as tw
from support.tflite_models import assert_near
from tilewright.hw_rtl.bench import Bench


class Outcome(NamedTuple):
    failure: str = ""
    """What went wrong, in a few words. Shrinking keeps to cases that fail in the same words."""
    detail: str = ""
    covered: dict | None = None
    """Of a case that passed: the names of what it exercised, by their kind."""


def check(case, from_oracle):
    try:
        stage = "each layer's results"
        expected = case.files.expected_outputs(case.model, case.samples, from_oracle)

        stage = "compiling"
        graph = case.files.graph_of(case.model)
        inputs = {port.name: x for port, x in zip(graph.arguments, case.samples, strict=True)}
        module = tw.compile(graph, case.config)

        stage = "the simulator's outputs"
        simulated = module.run(inputs)
        assert_near(simulated.outputs.values(), expected, case.steps)

        if case.back_pressure_seed is not None:
            stage = "the RTL's outputs"
            measured = module.run(inputs, device="rtl")
            assert_near(measured.outputs.values(), expected, case.steps)

            stage = "the RTL's cycles"
            cycles = [[x.cycles for x in run.report.layers] for run in (simulated, measured)]
            assert cycles[0] == cycles[1], f"simulated and measured, by layer: {cycles}"

            stage = "the RTL's outputs under back-pressure"
            assert_near(_under_back_pressure(module, inputs, case), expected, case.steps)
    except Exception as error:
        return Outcome(f"{type(error).__name__} in {stage}", traceback.format_exc())
    return Outcome(covered=_covered(case, module))


def _under_back_pressure(module, inputs, case):
    seed = case.back_pressure_seed
    with Bench(module.config, back_pressure_seed=seed, junk_seed=seed) as bench:
        outputs = module.fresh_executor().run(
            inputs, lambda part, dram: bench.run(dram, part.entry)
        )
    return outputs.values()


def _covered(case, module):
    config, segments = module.config, module.program.segments
    return {
        f"{case.format} operators": sorted(set(case.files.operators(case.model))),
        "instructions": sorted({op.mnemonic for part in segments for op in part.instructions}),
        "arrays": [f"{config.gemm.dataflow}{' 2:4' * config.gemm.is_sparse}"],
        "DRAM": [config.dram.standard],
        "left out": [k for k, on in case.keys.items() if k.startswith("units.") and not on],
    }
