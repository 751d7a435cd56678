"""What the planner decides, read from the plan."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network
from support.plans import assert_right_bits, plan_of, target_for
from tilewright.compiler.accelerator.plan.groups import tilings_for
from tilewright.compiler.accelerator.tiling.tilings import Bands, Tiles
from tilewright.compiler.lower import lower_plan, plan_graph


def test_small_results_stay_on_chip_and_outputs_do_not():
    net = Network((1, 8, 8, 16))
    first = net.conv(net.input, 16, (3, 3))
    second = net.conv(first, 16, (3, 3))
    groups = plan_of(net.build(net.add(first, net.add(second, second)))).groups
    assert [type(group.tiling) for group in groups] == [Tiles] * 4
    assert [set(group.resident) for group in groups[:2]] == [{first}, {first, second}]
    assert groups[-1].stages[0].output not in groups[-1].resident
    assert abs(groups[1].resident[first] - groups[1].resident[second]) >= first.size_bytes


def test_without_memory_planning_nothing_stays_on_chip():
    net = Network((1, 8, 8, 16))
    graph = net.build(net.conv(net.conv(net.input, 16), 16))
    groups = plan_graph(graph, target_for(), plan_memory=False).groups
    assert [(len(group.stages), group.resident) for group in groups] == [(1, {})] * 2


@pytest.mark.parametrize(
    ("shape", "height"),
    [((600, 16), 600), ((1, 600, 16), 600), ((2, 300, 16), 300), ((1, 1, 60, 10, 16), 60)],
)
def test_tensors_of_any_rank_run_in_bands(shape, height):
    net = Network(shape)
    wide = net.dense(net.input, 128)
    graph = net.build(net.dense(net.lookup(wide), 16))
    (group,) = plan_of(graph, sram__activation_kib=64).groups
    assert isinstance(group.tiling, Bands) and group.tiling.height == height
    config = tw.Config().override({"sram.activation_kib": 64})
    report = assert_right_bits(graph, net.sample(), config).report()
    assert report.dram_write_bytes == graph.outputs[0].value.size_bytes


def test_an_edited_plan_is_what_gets_lowered():
    net, target = Network((1, 12, 12, 16)), target_for()
    plan = plan_graph(net.build(net.conv(net.input, 32, (3, 3))), target)
    (group,) = plan.groups
    search = target.partitioner.templates.search
    other = tilings_for(group.stages, search, group.resident, len(group.banks), count=9)[-1]
    assert other != group.tiling
    (layer,) = lower_plan(plan.with_tilings({group: other}), target).layers
    assert layer.tiling == str(other)


def test_a_call_with_a_long_latency_is_made_less_often():
    net, target = Network((1, 32, 32, 16)), target_for()
    graph = net.build(net.lookup(net.input))

    def calls(latency_cycles):
        intrinsics = tuple(
            replace(i, implementation=replace(i.implementation, latency_cycles=latency_cycles))
            for i in target.intrinsics
        )
        (group,) = plan_graph(graph, replace(target, intrinsics=intrinsics)).groups
        return np.prod([-(-axis.extent // axis.size) for axis in group.tiling.axes])

    assert calls(100_000) == 1 < calls(16)


def test_dump_shows_the_regions_and_the_plan(tmp_path):
    net = Network((1, 8, 8, 16))
    first = net.conv(net.input, 16, (3, 3))
    tw.compile(net.build(net.conv(first, 8)), dump=tmp_path)
    regions, plan = (next(tmp_path.glob(f"*-{name}.txt")) for name in ("regions", "plan"))
    assert "conv[1, 8, 8, 16] fits gemm(y=y, x=x, c=c, ky=ky, kx=kx, k=k)" in regions.read_text()
    assert f"'{first.name}' is resident at 0" in plan.read_text()
