"""Sparse constants that are refused. `tflite_cases.py` has those that agree with LiteRT."""

import pytest

from support.tflite_models import Model
from support.tflite_recurrent import sparse
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite import import_tflite

DAMAGE = {
    "an index beyond its axis": lambda s: s.dimMetadata[1].arrayIndices.values.__setitem__(0, 4),
    "too few indices": lambda s: s.dimMetadata[1].arrayIndices.values.pop(),
    "too few segments": lambda s: s.dimMetadata[1].arraySegments.values.pop(),
    "segments that go backwards": lambda s: s.dimMetadata[1].arraySegments.values.reverse(),
    "a dimension twice": lambda s: s.traversalOrder.__setitem__(1, 0),
    "blocks that do not tile it": lambda s: setattr(s.dimMetadata[2], "denseSize", 3),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_layout_that_does_not_fit_its_tensor_is_damage(damage):
    model = Model(dtype="float32")
    weights = sparse(model, model.values((6, 8)), block={1: 2})
    DAMAGE[damage](model.entry(weights).sparsity)
    with pytest.raises(TilewrightError, match="truncated or damaged"):
        import_tflite(model.to_bytes(model.op("DENSIFY", [weights])), "model")


def test_an_operator_that_litert_would_give_the_stored_values_as_dense_ones_is_refused():
    model = Model(dtype="float32")
    y = model.op("ADD", [model.input((6, 8)), sparse(model, model.values((6, 8)))])
    with pytest.raises(TilewrightError, match=r"(?s)sparse tensors in ADD.*through DENSIFY"):
        import_tflite(model.to_bytes(y), "model")
