"""Tensors that a program changes in place."""

import pytest

from support.torch_models import Function, assert_matches, exported, nn, torch
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.torch import import_module, import_pt2


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("total", torch.ones(2, 2))
        self.gain = nn.Parameter(torch.ones(2), requires_grad=False)

    def forward(self, x):
        return self.step(self, x)


def accumulates(self, x):
    return self.total.add_(x) * 1


def assigns(self, x):
    self.total = self.total + x
    return self.total * 1


def changes_a_row_after_reading(self, x):
    y = x + self.total
    self.total[0] += 1
    return y


def accumulates_without_gradients(self, x):
    with torch.no_grad():
        self.total.add_(x)
    return x + self.total


def imported(route, module, x, folder):
    if route == "module":
        return import_module(module, x)
    return import_pt2(exported(module, x, folder, decomposed=route == "decomposed file"))


routes = pytest.mark.parametrize("route", ["file", "decomposed file", "module"])


@routes
@pytest.mark.parametrize(
    "step", [accumulates, assigns, changes_a_row_after_reading, accumulates_without_gradients]
)
def test_a_buffer_that_carries_state_is_refused_by_name(step, route, tmp_path):
    with pytest.raises(TilewrightError, match=r"(?s)buffer at 'total': each run.*an argument"):
        imported(route, Stateful(step), torch.ones(2, 2), tmp_path)


@routes
def test_a_parameter_that_carries_state_is_refused_by_name(route, tmp_path):
    module = Stateful(lambda self, x: x * self.gain.mul_(2))
    with pytest.raises(TilewrightError, match="parameter at 'gain': each run changes it"):
        imported(route, module, torch.ones(2, 2), tmp_path)


def test_state_is_found_through_a_buffer_that_shares_its_memory(tmp_path):
    module = Stateful(lambda self, x: (x + self.total, self.row.add_(1))[0])
    module.register_buffer("row", module.total[0])
    with pytest.raises(TilewrightError, match="buffer at 'total': each run changes it"):
        import_pt2(exported(module, torch.ones(2, 2), tmp_path))


def only_counts(self, x):
    self.total.add_(1)
    return x * 2


def uses_scratch_space(self, x):
    return self.total.copy_(x) * 2


def changes_its_input(self, x):
    return x.mul_(2) + self.total


@routes
@pytest.mark.parametrize("step", [only_counts, uses_scratch_space, changes_its_input])
def test_a_change_that_no_later_run_can_see_is_imported(step, route, tmp_path):
    module = Stateful(step)
    graph = imported(route, module, torch.ones(2, 2), tmp_path)
    for _ in range(2):
        assert_matches(graph, module, torch.randn(2, 2))


def adds_to_a_list(x):
    y = x * 1
    torch._foreach_add_([y], [x])
    return y


def writes_through_einsum(x):
    y = x * 1
    torch.einsum("abc->acb", y).mul_(2)
    return y + 1


def reads_running_statistics(x):
    mean = x[0, :, 0] * 1
    return nn.functional.instance_norm(x, mean, mean.abs()) + mean[:, None]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (adds_to_a_list, r"_foreach_add_\.List at"),
        (writes_through_einsum, "'mul', which was changed in place"),
        (reads_running_statistics, "'mul', which was changed in place"),
    ],
)
def test_a_hidden_write_is_refused(function, cause, tmp_path):
    with pytest.raises(TilewrightError, match=cause):
        import_pt2(exported(Function(function), torch.ones(1, 2, 3), tmp_path))
