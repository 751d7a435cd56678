"""Sorts and running sums, against PyTorch."""

import numpy as np
import pytest

import tilewright as tw
from support.torch_models import Function, exported, torch


def orderings(x):
    return (
        *x.sort(stable=True),
        *x.sort(dim=0, descending=True, stable=True),
        x.sort(1).values,
        x.argsort(dim=1, descending=True, stable=True),
        x.msort(),
        x.topk(3).values,
        x.topk(2, dim=0, largest=False).values,
        (x > 0).cumsum(-1),
        *x[0, 0, 0].sort(),
        x[0, 0, 0].cumsum(0),
    )


def assert_equal_to_pytorch(module, function, x):
    for got, wanted in zip(module.run(x.numpy()).outputs.values(), function(x), strict=True):
        np.testing.assert_array_equal(got, wanted.numpy(), strict=True)


@pytest.mark.parametrize("decomposed", [False, pytest.param(True, marks=pytest.mark.full)])
def test_ties_and_nan_are_ordered_as_in_pytorch(decomposed, tmp_path):
    x = torch.randn(4, 5, 60, generator=torch.Generator().manual_seed(0)).round()
    x[x == 2] = torch.nan
    module = tw.compile(exported(Function(orderings), x, tmp_path, decomposed))
    assert_equal_to_pytorch(module, orderings, x)


def test_a_batch_of_long_rows_is_ordered_sample_by_sample(tmp_path):
    def best(x):
        return (*x.topk(5), x.argsort(), x.long().cumsum(-1))

    x = torch.randperm(150_000, generator=torch.Generator().manual_seed(0)).float().reshape(3, -1)
    module = tw.compile(exported(Function(best), x[:1], tmp_path), batch=3)
    assert not any("copy of its own" in note for note in module.report().notes)
    assert_equal_to_pytorch(module, best, x)


def test_sampling_can_be_exported_with_uniform_numbers_as_an_input(tmp_path):
    class Sampler(torch.nn.Module):
        def forward(self, p, u):
            sums = p.cumsum(-1)
            return (sums <= u * sums[..., -1:]).sum(-1)

    p, u = torch.tensor([[0.0, 1, 0, 3]] * 3), torch.tensor([[0.0], [0.25], [0.99]])
    module = tw.compile(exported(Sampler(), (p, u), tmp_path))
    assert module.run({"p": p.numpy(), "u": u.numpy()}).outputs["output"].tolist() == [1, 3, 3]
