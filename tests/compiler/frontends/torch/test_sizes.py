"""A program takes the sizes that it was exported for, and no others."""

import pytest

from support.torch_models import Function, assert_matches, edited, exported, nn, torch
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.torch import import_pt2

Dim = torch.export.Dim


class Pair(nn.Module):
    def forward(self, x, y):
        return x.sum(0) / x.shape[0] + y.sum(0)


def test_a_fixed_size_cannot_be_changed(tmp_path):
    path = exported(Function(lambda x: x.sum(-1) / x.shape[-1]), torch.ones(1, 4), tmp_path)
    with pytest.raises(TilewrightError, match="1 of 'x' was exported with the fixed size 4"):
        import_pt2(path, shapes={"x": (1, 16)})
    with pytest.raises(TilewrightError, match="use --batch 5 instead"):
        import_pt2(path, shapes={"x": (5, 4)})


TIES = {
    "shared": lambda n: (n, n),
    "derived": lambda n: (n, 2 * n + 1),
    "only derived": lambda n: (2 * n, 2 * n + 1),
}


@pytest.mark.parametrize("ties", TIES)
def test_sizes_must_keep_the_exports_ranges_and_ties(ties, tmp_path):
    examples = tuple(torch.ones(size, 2) for size in TIES[ties](4))
    dynamic = [{0: dim} for dim in TIES[ties](Dim("n", min=3, max=5))]
    path = exported(Pair(), examples, tmp_path, dynamic_shapes=dynamic)
    allowed = {TIES[ties](n) for n in (3, 4, 5)}
    for rows in ((a, b) for a in range(2, 13) for b in (a, a + 1, 2 * a + 1)):
        x, y = (torch.randn(size, 2) for size in rows)
        if rows in allowed:
            assert_matches(import_pt2(path, shapes={"x": x.shape}), Pair(), x, y)
            continue
        with pytest.raises(TilewrightError, match=r"cannot be \d+.*such as --shape x="):
            import_pt2(path, shapes={"x": x.shape, "y": y.shape})


def doubles_even_lengths(x):
    return x * 2 if x.shape[1] % 2 == 0 else x


@pytest.mark.parametrize(
    "options",
    [{}, {"strict": True}, {"prefer_deferred_runtime_asserts_over_guards": True}],
    ids=["guard", "strict guard", "assertion"],
)
def test_a_branch_on_a_size_holds_only_for_sizes_that_take_it(options, tmp_path):
    module, dynamic = Function(doubles_even_lengths), ({1: Dim.AUTO},)
    path = exported(module, torch.ones(1, 4), tmp_path, dynamic_shapes=dynamic, **options)
    assert_matches(import_pt2(path, shapes={"x": (1, 6)}), module, torch.randn(1, 6))
    with pytest.raises(TilewrightError, match=r"where .* % 2\) == 0|fails at these sizes"):
        import_pt2(path, shapes={"x": (1, 7)})


def test_a_guard_finds_an_input_inside_containers(tmp_path):
    module = Function(lambda x: doubles_even_lengths(x["parts"][1]) + x["parts"][0])
    example, dynamic = (
        {"parts": [torch.ones(1), torch.ones(1, 4)]},
        {"parts": [None, {1: Dim.AUTO}]},
    )
    path = exported(module, example, tmp_path, dynamic_shapes=(dynamic,))
    assert import_pt2(path, shapes={"x_parts_1": (1, 6)}).outputs[0].value.shape == (1, 6)
    with pytest.raises(TilewrightError, match=r"% 2\) == 0\. Give other sizes"):
        import_pt2(path, shapes={"x_parts_1": (1, 7)})


def test_a_guard_is_never_run(tmp_path):
    dynamic, marker = ({1: Dim.AUTO},), tmp_path / "marker"
    path = exported(Function(lambda x: x + 1), torch.ones(1, 4), tmp_path, dynamic_shapes=dynamic)
    for guard in f"open({str(marker)!r}, 'w')", "9 ** 9 ** 9 ** 9 > 0", "(" * 999:
        changed = edited(path, lambda program, guard=guard: program.update(guards_code=[guard]))
        with pytest.raises(TilewrightError, match="it was exported for sizes where"):
            import_pt2(changed, shapes={"x": (1, 6)})
    assert not marker.exists()


def test_a_batch_may_reach_a_range_that_one_sample_is_below_or_go_beyond_it(tmp_path):
    module, dynamic = Function(lambda x: x.softmax(1)), ({0: Dim("n", min=4, max=8)},)
    path = exported(module, torch.ones(5, 2), tmp_path, dynamic_shapes=dynamic)
    with pytest.raises(
        TilewrightError, match=r"at least 4\. Give other sizes, such as --shape x=5,2"
    ):
        import_pt2(path)
    assert_matches(import_pt2(path, batch=4), module, torch.randn(4, 2))
    assert_matches(import_pt2(path, shapes={"x": (4, 2)}, batch=3), module, torch.randn(12, 2))


@pytest.mark.parametrize(
    ("function", "mixes"),
    [
        (lambda x: x.flatten(1).softmax(1), False),
        (lambda x: nn.functional.scaled_dot_product_attention(x, x, x).transpose(1, 2), False),
        (lambda x: x + x.sum(0) / x.shape[0], True),
        (lambda x: x.flip(0), True),
        (lambda x: x.view(1, -1).cumsum(1).view(-1, 12), True),
    ],
)
def test_a_batch_of_a_static_program_is_separate_runs(function, mixes, tmp_path):
    graph = import_pt2(exported(Function(function), torch.ones(1, 3, 4), tmp_path), batch=3)
    separately = Function(lambda x: torch.cat([function(sample) for sample in x.split(1)]))
    assert_matches(graph, separately, torch.randn(3, 3, 4))
    assert bool(graph.notes) == mixes
