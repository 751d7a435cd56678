"""Modules, and the .pt2 files made from them, against PyTorch itself."""

import json
import subprocess
import sys

import pytest

from support.damage import damaged
from support.graphs import labels
from support.torch_models import Function, assert_matches, exported, members_of, nn, torch, written
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.frontends.torch import import_module, import_pt2

F = nn.functional


def seeded(module):
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -0.5, 0.6)
    return module.eval()


def convolutional():
    return nn.Sequential(
        nn.Conv2d(4, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6), nn.ReLU6(inplace=True),
        nn.MaxPool2d(3, 2, ceil_mode=True), nn.Conv2d(6, 6, 2, padding="same", groups=3),
        nn.Hardswish(), nn.AvgPool2d(2, 1, 1), nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.PReLU(4),
        nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(3), nn.Dropout(), nn.Flatten(),
        nn.Linear(36, 5), nn.LogSoftmax(1),
    )  # fmt: skip


def audio():
    return nn.Sequential(
        nn.Conv1d(4, 6, 3, 2, dilation=2), nn.GroupNorm(2, 6), nn.GELU(), nn.MaxPool1d(2),
        nn.ConvTranspose1d(6, 4, 4, 2), nn.InstanceNorm1d(4, affine=True), nn.ELU(), nn.SiLU(),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 2), dim=2), nn.AdaptiveAvgPool1d(2),
    )  # fmt: skip


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")
    return Function(
        lambda x, table, layer: layer(table((x[..., 0] > 0).long()) + x),
        table=nn.Embedding(2, 8),
        layer=layer,
    )


def arithmetic(x):
    whole = (x * 5).int()
    return (
        2 - x / 3, x**2 + 2**x, whole / 2, whole * 1.5, whole // 3, whole % 3, whole.sum(1),
        torch.div(whole, 4, rounding_mode="trunc"), x.clamp(max=0.5), x.abs().rsqrt(),
        torch.where((x > 0) & ~(x >= 1), x, 0.25), x.masked_fill(x < 0, -2), x.mean((0, 2), True),
        *x.max(2), x.argmin(), x.var(1), F.normalize(x, dim=1), x.cumsum(1), *x.topk(2),
        torch.add(x, x.amax(), alpha=2), (x > 0).any(1), F.softplus(x, 2), F.leaky_relu(x, 0.2),
        torch.einsum("bik,bjk->bij", x, x), x.mT @ x[0, :, 0],
    )  # fmt: skip


def movement(x):
    rows, (a, b) = torch.tensor([2, 0]), x.chunk(2, 1)
    return (
        torch.cat([b, a], 1), torch.stack(x.unbind(1), -1), x.split([1, 3], 1)[1], x[:, -1, ::2],
        x.permute(3, 0, 2, 1).reshape(6, -1), x[:, :1].expand(2, 3, -1, -1), x.flip(2, 3),
        x.repeat(2, 1, 1, 1, 2), x.roll((1, -2), (1, 3)), F.pad(x, (1, 2, 0, 1), "reflect"),
        F.pad(x, (1, 0), value=2), x[:, rows], x[:, rows, rows], x[:, rows, :, rows], x.triu(1),
        F.pixel_shuffle(x, 2), x + torch.arange(1, 13, 2), x.gather(3, x.argmax(3, keepdim=True)),
        F.interpolate(x, (8, 9), mode="bilinear"), F.interpolate(x, scale_factor=1.7),
        F.interpolate(x, scale_factor=0.6, mode="bicubic", align_corners=True),
        F.scaled_dot_product_attention(x, a, b, is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(x, x, x, x[..., :5] > 0.8),
    )  # fmt: skip


def undecomposable(x):
    """What `run_decompositions` leaves, or makes."""
    size, mask, (a, b, c, d) = x.abs(), x > 0, (x + n for n in range(4))
    a[mask], b[:, mask[0, :, :, 0]], c[:, [2, 0], :, [1, -1]] = 0, 5, x[0, 0, :, 0]
    d[:, x[0, :, 0, 0].argmax()[None] - 4] = x[:, 1]
    return (
        size.log2(), size.log10(), (size / 1e6).log1p(), (x / 1e6).expm1(), (1 / x.relu()).isinf(),
        x.std(1), *torch.var_mean(x, (2, 3), correction=0, keepdim=True), x.unfold(2, 3, 2),
        F.interpolate(x, (3, 9), mode="bicubic", antialias=True), x.split([4, 0], 1)[0] + 1,
        F.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True), F.instance_norm(x),
        F.interpolate(x, (9, 4), mode="nearest-exact"), F.batch_norm(x, None, None, training=True),
        mask.float().mul_(2) + mask, a, b, c, d,
    )  # fmt: skip


MODULES = {
    "convolutional": (convolutional, (2, 4, 8, 8)),
    "audio": (audio, (1, 4, 21)),
    "encoder": (encoder, (2, 5, 8)),
    "arithmetic": (lambda: Function(arithmetic), (2, 3, 4)),
    "movement": (lambda: Function(movement), (1, 4, 5, 6)),
    "undecomposable": (lambda: Function(undecomposable), (1, 4, 7, 6)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", MODULES)
def test_a_saved_program_matches_pytorch(name, tmp_path):
    module, x = seeded(MODULES[name][0]()), torch.randn(MODULES[name][1])
    assert_matches(load_graph(exported(module, x, tmp_path)), module, x)


@pytest.mark.parametrize(
    "name", ["convolutional", *(pytest.param(n, marks=pytest.mark.full) for n in list(MODULES)[1:])]
)
def test_a_module_is_imported_in_evaluation_mode_and_left_as_it_was(name):
    module, x = seeded(MODULES[name][0]()).train(), torch.randn(MODULES[name][1])
    graph = import_module(module, x)
    assert module.training
    assert_matches(graph, module.eval(), x)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore::FutureWarning")
@pytest.mark.parametrize("name", MODULES)
def test_a_decomposed_program_matches_pytorch(name, tmp_path):
    module, x = seeded(MODULES[name][0]()), torch.randn(MODULES[name][1])
    assert_matches(load_graph(exported(module, x, tmp_path, decomposed=True)), module, x)


def test_layers_have_their_modules_names_and_batch_norm_is_folded(tmp_path):
    module = Function(lambda x, stem: {"map": stem(x)}, stem=convolutional()[:3])
    graph = import_pt2(exported(seeded(module), torch.ones(1, 4, 5, 5), tmp_path))
    assert labels(graph) == ["transpose", "conv2d", "clip", "transpose"]
    assert (graph.nodes[1].name, graph.outputs[0].name) == ("parts.stem.0", "map")


def assigns(x):
    y = x + 1
    y[:, 1:].mul_(2)
    return y


def test_a_write_through_a_view_is_imported_from_a_module_and_refused_from_a_file(tmp_path):
    module, x = Function(assigns), torch.randn(2, 3)
    assert_matches(import_module(module, x), module, x)
    with pytest.raises(TilewrightError, match="changed in place through a view"):
        import_pt2(exported(module, x, tmp_path))


def test_dynamic_dimensions_take_the_shape_given(tmp_path):
    module = Function(lambda x: x.reshape(x.shape[0], x.shape[1] * 2, -1).sum(1))
    dynamic = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("steps")},)
    path = exported(module, torch.ones(2, 3, 4), tmp_path, dynamic_shapes=dynamic)
    with pytest.raises(TilewrightError, match="--shape x=1,s"):
        import_pt2(path)
    assert_matches(import_pt2(path, shapes={"x": (1, 7, 4)}, batch=3), module, torch.randn(3, 7, 4))


def test_a_loop_on_data_is_refused_with_advice_that_works(tmp_path):
    def until_large(x):
        return torch.while_loop(lambda v: v.sum() < 10, lambda v: (v * 2,), (x,))[0]

    def twice(x):
        for _ in range(2):
            x = x * 2
        return x

    x = torch.ones(4)
    with pytest.raises(TilewrightError, match=r"(?s)while_loop.*in plain Python") as refusal:
        import_pt2(exported(Function(until_large), x, tmp_path))
    assert "run_decompositions" not in str(refusal.value)
    assert_matches(import_pt2(exported(Function(twice), x, tmp_path)), Function(twice), x)


def test_unsupported_operators_and_training_mode_are_listed_together(tmp_path):
    module = Function(lambda x, norm: norm(x) + torch.atan(x).cumprod(0), norm=nn.BatchNorm1d(3))
    with pytest.raises(
        TilewrightError, match=r"(?s)'parts.norm': it is in training.*atan.*cumprod"
    ):
        import_pt2(exported(module, torch.ones(2, 3), tmp_path))


def test_the_module_of_an_exported_program_is_imported_alone_and_as_a_part():
    inner, x = seeded(nn.Linear(3, 3)), torch.randn(2, 3)
    traced = torch.export.export(inner, (x,)).module()
    assert_matches(import_module(traced, x), inner, x)
    outer = nn.Sequential(traced, nn.Dropout())
    assert_matches(import_module(outer, x), inner, x)
    assert outer[1].training


def test_decomposing_is_advised_only_for_a_program_that_has_not_had_it(tmp_path):
    module, x = Function(lambda x: torch.atan(x)), torch.ones(2)
    with pytest.raises(TilewrightError, match=r"run_decompositions"):
        import_pt2(exported(module, x, tmp_path))
    with pytest.raises(TilewrightError, match=r"atan.*\nExport the model without them"):
        import_pt2(exported(module, x, tmp_path, decomposed=True))


def test_a_module_that_cannot_be_traced_is_a_clear_error(caplog):
    with pytest.raises(TilewrightError, match=r"torch\.export cannot trace Linear"):
        import_module(nn.Linear(3, 2), torch.ones(1, 5))
    assert "Traceback" not in caplog.text


def test_a_checkpoint_is_refused_unread(tmp_path):
    torch.save(nn.Linear(3, 2), tmp_path / "model.pt2")
    with pytest.raises(TilewrightError, match="not an exported program"):
        load_graph(tmp_path / "model.pt2")


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = exported(
        seeded(convolutional()[:4]), torch.ones(1, 4, 5, 5), tmp_path_factory.mktemp("pt2")
    )
    return members_of(path)


def test_reading_a_file_needs_neither_pytorch_nor_its_pickles(members, tmp_path):
    path = written(members | {"model/data/sample_inputs/model.pt": b"not a pickle"}, tmp_path)
    script = (
        "import sys; from tilewright.compiler.frontends import load_graph; "
        "load_graph(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_pickled_weight_is_refused(members, tmp_path):
    name = "model/data/weights/model_weights_config.json"
    description = json.loads(members[name])
    description["config"]["0.weight"]["use_pickle"] = True
    with pytest.raises(TilewrightError, match=r"'0\.weight': it is stored as a pickle"):
        import_pt2(written(members | {name: json.dumps(description)}, tmp_path))


@pytest.mark.parametrize(
    "part", ["models/model.json", "data/weights/model_weights_config.json", ""]
)
def test_a_damaged_archive_gives_a_sound_graph_or_a_clear_error(part, members, tmp_path):
    name, refused = f"model/{part}", 0
    whole = written(members, tmp_path).read_bytes()
    for data in damaged(members[name], 150, b'0123456789-"a') if part else damaged(whole, 150):
        path = written(members | {name: data}, tmp_path)
        if not part:
            path.write_bytes(data)
        try:
            import_pt2(path).verify()
        except TilewrightError:
            refused += 1
    assert refused
