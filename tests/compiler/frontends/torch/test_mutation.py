"""Tensors that a program changes in place."""

import numpy as np
import pytest

import tilewright as tw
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


def shifts_a_window(self, x):
    self.total.copy_(torch.cat([self.total[1:], x[:1]]))
    return self.total * self.gain


def feeds_one_from_another(self, x):
    y = x * self.gain
    self.gain.copy_(self.total[0])
    self.total.add_(x)
    return y


def assert_steps_match(graph, module):
    compiled, samples = tw.compile(graph, device="host"), torch.randn(4, 2, 2)
    with torch.no_grad():
        expected = torch.cat([module(x.clone()).clone() for x in samples])
    np.testing.assert_allclose(compiled.run(samples).outputs["output"], expected, 1e-6, 1e-6)


def doubles_a_parameter(self, x):
    return x * self.gain.mul_(2)


@routes
@pytest.mark.parametrize(
    "step", [accumulates, assigns, shifts_a_window, feeds_one_from_another, doubles_a_parameter]
)
def test_what_one_run_changes_the_next_reads(step, route, tmp_path):
    assert_steps_match(imported(route, Stateful(step), torch.ones(2, 2), tmp_path), Stateful(step))


@pytest.mark.parametrize("step", [changes_a_row_after_reading, accumulates_without_gradients])
def test_a_change_that_cannot_be_followed_has_advice_that_works(step, tmp_path):
    with pytest.raises(TilewrightError, match=r"after run_decompositions\(\)"):
        imported("file", Stateful(step), torch.ones(2, 2), tmp_path)
    for route in ("decomposed file", "module"):
        graph = imported(route, Stateful(step), torch.ones(2, 2), tmp_path)
        assert_steps_match(graph, Stateful(step))


def test_state_is_found_through_a_buffer_that_shares_its_memory(tmp_path):
    module = Stateful(lambda self, x: (x + self.total, self.row.add_(1))[0])
    module.register_buffer("row", module.total[0])
    with pytest.raises(TilewrightError, match="state at 'total': it is changed through a view"):
        import_pt2(exported(module, torch.ones(2, 2), tmp_path))


def test_a_batch_is_streams_of_their_own(tmp_path):
    path, samples = exported(Stateful(accumulates), torch.ones(2, 2), tmp_path), torch.randn(12, 2)
    module = tw.compile(path, batch=3)
    expected = 1 + samples.reshape(2, 6, 2).cumsum(0).reshape(12, 2)
    np.testing.assert_allclose(module.run(samples).outputs["output"], expected, 1e-6, 1e-6)
    with pytest.raises(TilewrightError, match=r"3 streams.* lacks 1. Give a multiple of 3 samples"):
        module.run(samples[:4])


def test_state_that_all_samples_share_takes_no_batch(tmp_path):
    module = Stateful(lambda self, x: x * self.gain.add_(x.sum(0)))
    path = exported(module, torch.ones(2, 2), tmp_path)
    with pytest.raises(
        TilewrightError, match=r"state 'gain' cannot be batched. Leave the batch at 1"
    ):
        import_pt2(path, batch=2)


def test_a_window_along_the_first_axis_takes_no_batch(tmp_path):
    def step(self, x):
        self.total = torch.cat([self.total[1:], x])
        return self.total * 1

    path = exported(Stateful(step), torch.ones(1, 2), tmp_path, decomposed=True)
    with pytest.raises(TilewrightError, match="its state 'total' cannot be batched") as refusal:
        import_pt2(path, batch=2)
    assert "malformed" not in str(refusal.value)


def test_a_window_that_happens_to_fit_a_batch_keeps_its_streams_apart(tmp_path):
    path = exported(Stateful(shifts_a_window), torch.ones(2, 2), tmp_path)
    streams, samples = [Stateful(shifts_a_window) for _ in range(2)], torch.randn(6, 2, 2)
    with torch.no_grad():
        expected = torch.cat([streams[n % 2](x) for n, x in enumerate(samples)])
    outputs = tw.compile(path, batch=2).run(samples.reshape(12, 2)).outputs
    np.testing.assert_allclose(outputs["output"], expected, 1e-6, 1e-6)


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
