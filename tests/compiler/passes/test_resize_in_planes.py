"""The end of a segmentation network, against LiteRT."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import labels
from support.tflite_models import Model, run_litert
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.passes.resize_in_planes import resize_in_planes


def runs_in_planes(shape, size, gives_scores=False, **options):
    """Whether the pass takes the model, once its results are right."""
    model = Model()
    x = model.input(shape)
    scores = model.like(x, (shape[0], *size, shape[-1]))
    model.op("RESIZE_BILINEAR", [x, list(size)], scores, "ResizeBilinear", **options)
    best = model.op("ARG_MAX", [scores, 3], model.result("int32"), "ArgMax", outputType=2)
    data = model.to_bytes([scores, best] if gives_scores else best)
    graph = import_tflite(data, "model")
    result = tw.compile(graph).run(model.samples[0])
    np.testing.assert_equal(list(result.outputs.values()), run_litert(data, model.samples))
    return "transpose" in labels(resize_in_planes(graph))


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((1, 5, 5, 21), (65, 65), {"alignCorners": True}),
        ((2, 3, 4, 3), (24, 32), {"halfPixelCenters": True}),
        ((1, 4, 3, 2), (7, 48), {}),
    ],
)
def test_planes_give_the_same_classes(shape, size, options):
    assert runs_in_planes(shape, size, **options)


@pytest.mark.parametrize(
    ("size", "gives_scores"), [((8, 8), False), ((32, 33), False), ((32, 32), True)]
)
def test_other_resizes_keep_their_layout(size, gives_scores):
    assert not runs_in_planes((1, 4, 4, 5), size, gives_scores)
