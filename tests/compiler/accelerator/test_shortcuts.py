"""What the matcher passes over to save time could never have been chosen."""

import pytest

import tilewright as tw
from tilewright.compiler.accelerator import templates
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.listings import assembly_text
from tilewright.compiler.ops.shapes import Window


def convolution(channels, outputs, kernel, groups):
    network = SeededNetwork("layer")
    x = network.input("x", (1, 12, 12, channels))
    network.output("y", network.conv("conv", x, outputs, kernel, Window(), groups=groups))
    return network.build()


LAYERS = {
    "dense": (16, 32, (3, 3), 1),
    "one input channel": (1, 16, (3, 3), 1),
    "one output channel": (16, 1, (1, 1), 1),
    "groups": (16, 16, (3, 3), 4),
    "depthwise": (16, 16, (3, 3), 16),
    "depthwise that fills the window": (16, 16, (4, 4), 16),
    "depthwise that overflows it": (16, 16, (5, 5), 16),
    "depthwise along a line": (16, 16, (1, 9), 16),
}


@pytest.mark.parametrize("preset", ["default", "tiny"])
@pytest.mark.parametrize("layer", LAYERS)
def test_trying_every_intrinsic_and_every_tile_gives_the_same_program(layer, preset, monkeypatch):
    graph = convolution(*LAYERS[layer])
    with_shortcuts = assembly_text(tw.compile(graph, preset).program)
    monkeypatch.setattr(templates, "_cannot_catch_up", lambda *_: False)
    monkeypatch.setattr(TilingSearch, "can_tile", lambda search, option: search.has_tiles([option]))
    assert assembly_text(tw.compile(graph, preset).program) == with_shortcuts


def test_a_dense_convolution_is_never_matched_to_a_depthwise_intrinsic(monkeypatch):
    tried, find_fits = [], templates.find_fits

    def noting(schedule, block, intrinsic, *limits):
        tried.append(intrinsic.name)
        return find_fits(schedule, block, intrinsic, *limits)

    monkeypatch.setattr(templates, "find_fits", noting)
    tw.compile(convolution(*LAYERS["dense"]))
    assert "gemm" in tried and not [name for name in tried if name.startswith("depthwise")]
