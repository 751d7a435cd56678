"""Caches whose rows are written in place, at a position that the host patches in."""

import numpy as np
import pytest

import tilewright as tw
from support.caches import LENGTH, by_numpy, cached, steps
from tilewright.accel import hazards
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.serialize import graph_from_bytes, graph_to_bytes
from tilewright.hardware.verification import verify


@pytest.mark.parametrize("device", ["sim", "host"])
@pytest.mark.parametrize("reader", ["product", "sum"])
@pytest.mark.parametrize("count", [1, 6, 16])
def test_each_step_replaces_one_slot(count, reader, device):
    module, given = tw.compile(cached(count, reader), device=device), steps(count)
    for _ in range(2):
        np.testing.assert_array_equal(module.run(given).outputs["y"], by_numpy(given, reader))
        module.reset()


def test_a_cache_that_only_the_array_reads_is_never_packed_again():
    def packs(count):
        return any(
            "pack" in layer.ops for layer in tw.compile(cached(count, "product")).report().layers
        )

    assert not packs(1) and not packs(16)
    assert packs(6), "some slots straddle two tiles and others do not"


def test_every_position_is_free_of_races_and_takes_the_rtls_cycles():
    module = tw.compile(cached(1, "product"), "tiny")
    for at in range(LENGTH):
        (segment,) = module.program.for_sample({"at": [at]}).segments
        hazards.check(segment.instructions, module.config)
    given = {name: rows[1:] for name, rows in steps(1).items()}
    checked = verify(module, given)
    assert checked.problems == [] and checked.total.error == 0


def test_a_decoder_workload_holds_no_weights_even_when_stored():
    graph = load_graph("decoder:llama3.2-1b")
    stored = graph_to_bytes(graph)
    assert sum(node.macs for node in graph.nodes) > 1.2e9 and len(stored) < 20e6
    assert graph_to_bytes(graph_from_bytes(stored)) == stored


@pytest.mark.parametrize("name", ["decoder", "decoder:smolm2-135m", "decoder:gpt2:int3"])
def test_an_unknown_decoder_is_refused_with_the_known_ones(name):
    with pytest.raises(tw.TilewrightError, match="The models are smollm2-135m, "):
        tw.compile(name)


@pytest.mark.full
def test_the_smollm2_workload_is_one_launch_within_its_cycles():
    report = tw.compile("decoder:smollm2-135m").report()
    assert report.launches == 1 and report.total_cycles <= 18_500_000
