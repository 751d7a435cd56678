"""Encoders become integer from end to end, however their norms and masks are spelt."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph, labels
from support.onnx_models import assert_close, floats, make_model, node, oracle, saved
from tilewright.compiler.frontends.onnx import import_onnx
from tilewright.compiler.ops.fixed_point_rows import FixedPointSoftmax
from tilewright.compiler.quantize.masks import gather_masks
from tilewright.compiler.quantize.norms import recognize_norms
from tilewright.compiler.quantize.post_training import quantize

TOKENS, WIDTH = 8, 32
SHAPE = (1, TOKENS, WIDTH)
NUMBERS = {
    "one": 1, "two": 2, "zero": 0, "epsilon": 1e-3, "share": 1 / WIDTH, "minus_half": -0.5,
    "root": 4, "huge": -3e38, "large": -1e4, "infinity": -np.inf,
}  # fmt: skip
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    "gain": 1 + floats(WIDTH) / 4,
    "bias": floats(WIDTH, seed=1) / 4,
    "last": np.int64([-1]),
    "split": np.int64([1, TOKENS, 2, 16]),
    "merge": np.int64(SHAPE),
    "heads": np.int64([2, TOKENS, TOKENS]),
    "batched": np.int64([1, 2, TOKENS, TOKENS]),
    "padding": np.float32([[0] * 5 + [-np.inf] * 3] * TOKENS),
    "positions": floats(2, TOKENS, TOKENS),
}


def steps(text):
    """Nodes from lines of the form `result = Operator inputs`."""
    nodes = []
    for line in text.strip().replace(";", "\n").splitlines():
        result, _, kind, *inputs = line.split()
        attributes = {"to": 1} if kind == "Cast" else {}
        nodes.append(node(kind, " ".join(inputs), result, **attributes))
    return nodes


def imported(folder, nodes, **inputs):
    model = make_model(nodes, inputs, CONSTANTS, opset=20)
    return import_onnx(saved(model, folder)), oracle(model).run(None, inputs)


NORMS = {
    "keras": ("layer_norm", """
        m = ReduceMean x last; d = Sub x m; s = Mul d d; v = ReduceMean s last; e = Add v epsilon
        r = Sqrt e; i = Reciprocal r; f = Mul i gain; a = Mul x f; b = Mul m f; c = Sub bias b
        y = Add a c"""),
    "mean of squares": ("layer_norm", """
        t = ReduceSum x last; m = Mul t share; s = Pow x two; q = ReduceMean s last; p = Mul m m
        v = Sub q p; e = Add v epsilon; i = Pow e minus_half; d = Sub x m; y = Mul d i"""),
    "rms": ("rms_norm", """
        s = Pow x two; v = ReduceMean s last; e = Add v epsilon; r = Sqrt e; i = Div one r
        n = Mul x i; y = Mul gain n"""),
    "rms by division": ("rms_norm", """
        s = Mul x x; t = ReduceSum s last; r = Sqrt t; y = Div x r"""),
    "epsilon outside the root": (None, """
        s = Mul x x; v = ReduceMean s last; r = Sqrt v; e = Add r one; y = Div x e"""),
    "variance of x, and x not centred": (None, """
        m = ReduceMean x last; d = Sub x m; s = Mul d d; v = ReduceMean s last; r = Sqrt v
        y = Div x r"""),
}  # fmt: skip


@pytest.mark.parametrize("spelling", NORMS)
def test_a_norm_is_found_and_nothing_else_is(spelling, tmp_path):
    (label, text), x = NORMS[spelling], floats(*SHAPE) + 1
    graph, wanted = imported(tmp_path, steps(text), x=x)
    found = recognize_norms(graph)
    assert labels(found) == ([label] if label else labels(graph))
    assert_close(evaluate_graph(found, x), wanted)


ADDED = "f = Cast keep; g = Sub one f; mask = Mul g {}; masked = Add scaled mask"
MASKS = {
    "added": f"{ADDED.format('huge')}; shares = Softmax masked",
    "selected": "masked = Where keep scaled infinity; shares = Softmax masked",
    "with positions and a floor": f"""{ADDED.format("large")}; biased = Add masked positions
        floored = Max biased huge; shares = Softmax floored""",
    "constant": """biased = Add scaled positions; masked = Add biased padding
        shares = Softmax masked""",
    "behind a reshape": f"""{ADDED.format("large")}; flat = Reshape masked heads
        p = Softmax flat; shares = Reshape p batched""",
    "guarded against nan": """mask = Where keep zero infinity; masked = Add scaled mask
        p = Softmax masked; bad = IsNaN p; shares = Where bad zero p""",
}


def keeping(count):
    return (np.arange(TOKENS) < count).reshape(1, 1, 1, TOKENS)


@pytest.mark.parametrize("spelling", MASKS)
def test_scaling_and_masks_join_the_softmax(spelling, tmp_path):
    text = f"scores = MatMul x x; scaled = Div scores root; {MASKS[spelling]}; y = Identity shares"
    inputs = {"x": floats(1, 2, TOKENS, TOKENS), "keep": keeping(5)}
    graph, wanted = imported(tmp_path, steps(text), **inputs)
    gathered = gather_masks(graph)
    (softmax,) = (each for each in gathered.nodes if each.op.name == "softmax")
    assert softmax.inputs[0].name == "scores"
    assert "is_nan" not in labels(gathered)
    assert_close(evaluate_graph(gathered, *inputs.values()), wanted)


def masked_attention(folder, mask, calibration_spread=1.0):
    text = f"scores = MatMul x x; scaled = Div scores root; {MASKS[mask]}; y = MatMul shares x"
    x = calibration_spread * floats(1, 2, TOKENS, TOKENS)
    model = make_model(steps(text), {"x": x, "keep": keeping(TOKENS)}, CONSTANTS, opset=20)
    calibration = {"x": np.tile(x, (2, 1, 1, 1)), "keep": np.vstack([keeping(1), keeping(TOKENS)])}
    module = tw.compile(saved(model, folder), quantize=calibration)
    return module, oracle(model), x


@pytest.mark.parametrize("spread", [0.05, 1.0], ids=["flat", "peaked"])
@pytest.mark.parametrize("mask", ["added", "selected"])
def test_the_array_adds_a_mask_that_only_hides(mask, spread, tmp_path):
    module, session, x = masked_attention(tmp_path, mask, spread)
    instructions = (op for segment in module.program.segments for op in segment.instructions)
    assert any(getattr(op, "combines", 0) for op in instructions)
    for kept in (1, 3, TOKENS):
        inputs = {"x": x, "keep": keeping(kept)}
        (wanted,), actual = session.run(None, inputs), module.run(inputs).outputs["y"]
        assert np.linalg.norm(actual - wanted) < 0.03 * np.linalg.norm(wanted)


def test_hidden_logits_get_no_share_however_low_the_others_are():
    powers = np.int32(np.rint(255 * np.exp(-0.1 * np.arange(256))))
    least_peak = -128 + int(np.count_nonzero(powers))
    logits = np.full((40, 64), -128, np.int8)
    logits[:, :2] = np.arange(least_peak - 25, least_peak + 15)[:, None]
    builder = tw.graph.GraphBuilder("softmax")
    op = FixedPointSoftmax(-1, 200, least_peak=least_peak)
    x = builder.input("x", logits.shape, "int8")
    builder.output("y", builder.apply(op, x, builder.constant(powers)))
    shares = tw.compile(builder.build()).run(logits).outputs["y"]
    assert (shares[:, :2] == 100).all() and not shares[:, 2:].any()


def test_a_mask_with_positions_keeps_its_fine_steps(tmp_path):
    module, _, _ = masked_attention(tmp_path, "with positions and a floor")
    (softmax,) = (n for n in module.source.graph.nodes if isinstance(n.op, FixedPointSoftmax))
    assert softmax.op.least_peak is None and softmax.inputs[-1].dtype == "int16"


def encoder(folder, mask="added"):
    """A layer with an RMS norm before its attention, a gated MLP, and a layer norm at the end. One
    channel of the residual stream is a hundred times the others."""

    def head(name, order):
        projected = steps(f"{name} = MatMul n w{name}; {name}4 = Reshape {name} split")
        return [*projected, node("Transpose", f"{name}4", f"{name}h", perm=order)]

    nodes = [
        *steps("""s = Mul x x; m = ReduceMean s last; e = Add m epsilon; r = Sqrt e; u = Div x r
            n = Mul u even"""),
        *head("q", [0, 2, 1, 3]),
        *head("k", [0, 2, 3, 1]),
        *head("v", [0, 2, 1, 3]),
        *steps(f"scores = MatMul qh kh; scaled = Div scores root; {MASKS[mask]}"),
        node("MatMul", "shares vh", "context"),
        node("Transpose", "context", "tokens", perm=[0, 2, 1, 3]),
        *steps("""merged = Reshape tokens merge; mixed = MatMul merged wo; stream = Add x mixed
            normal = LayerNormalization stream even; gate = MatMul normal wg
            open = Sigmoid gate; silu = Mul gate open; up = MatMul normal wu; gated = Mul silu up
            down = MatMul gated wd; total = Add stream down; y = LayerNormalization total even"""),
    ]  # fmt: skip
    weights = {f"w{n}": floats(WIDTH, WIDTH, seed=seed) / 6 for seed, n in enumerate("qkvogud")}
    weights["even"] = np.float32([0.2] + [18] * (WIDTH - 1))
    model = make_model(nodes, {"x": SHAPE, "keep": keeping(1)}, CONSTANTS | weights, opset=20)
    return saved(model, folder), oracle(model)


def samples(count, kept, seed):
    x = floats(count, TOKENS, WIDTH, seed=seed)
    x[..., 0] += 100
    return {"x": x, "keep": np.repeat(keeping(kept), count, axis=0)}


def compiled(path, session, **options):
    """The module, its result on new inputs, and the error of that. Calibration masks nothing."""
    module = tw.compile(path, quantize=samples(12, TOKENS, seed=0), **options)
    inputs = samples(1, 3, seed=1)
    result, (wanted,) = module.run(inputs), session.run(None, inputs)
    return module, result, np.linalg.norm(result.outputs["y"] - wanted) / np.linalg.norm(wanted)


def types_of(module):
    return {each.name: (each.precision, each.result_dtype) for each in module.quantization_errors}


@pytest.mark.parametrize(
    "mask", ["added", *(pytest.param(name, marks=pytest.mark.full) for name in [*MASKS][1:])]
)
def test_an_encoder_takes_one_launch_with_an_int16_stream(mask, tmp_path):
    module, result, error = compiled(*encoder(tmp_path, mask))
    assert result.report.launches == 1
    assert not {"layer_norm", "rms_norm", "softmax", "matmul"} & set(labels(module.source.graph))
    types = types_of(module)
    assert types["stream"] == types["total"] == ("int16", "int16")
    assert types["q"] == types["scores"] == types["gated"] == ("int8", "int8")
    assert error < 0.03

    module.save(tmp_path / "saved.twm")
    again = tw.compile(tmp_path / "saved.twm", device="host").run(samples(1, 3, seed=1))
    np.testing.assert_array_equal(again.outputs["y"], result.outputs["y"])


@pytest.mark.full
def test_precisions_trade_cycles_for_accuracy(tmp_path):
    model = encoder(tmp_path)
    (_, narrow, worst), (_, usual, middle), (module, wide, best) = (
        compiled(*model, precision=wishes) for wishes in ({"*": "int8"}, {}, {"*": "int16"})
    )
    others = {name for name, types in types_of(module).items() if types != ("int16", "int16")}
    assert others == {"f", "g", "mask"}
    assert worst > 2 * middle and middle > 1.2 * best
    assert narrow.report.total_cycles < usual.report.total_cycles < wide.report.total_cycles
    assert wide.report.launches == 1


@pytest.mark.full
@pytest.mark.parametrize("precision", ["int8", "int16", "float"])
def test_every_layer_of_the_report_can_be_given_a_precision(precision, tmp_path):
    model = encoder(tmp_path)
    module, result, _ = compiled(*model)
    rows = [layer.name for layer in result.report.layers if layer.device == "accel"]
    assert compiled(*model, precision=dict.fromkeys(rows, precision))[2] < 0.5
    for name in types_of(module):
        changed, _, error = compiled(*model, precision={name: precision}, device="host")
        assert types_of(changed)[name][0] == precision
        floats_left = [n.name for n in changed.source.graph.nodes if n.output.dtype == "float32"]
        assert (name in floats_left) == (precision == "float"), name
        assert error < (0.5 if precision == "int8" else 0.03), name


def test_huge_hidden_channels_get_a_branch_and_cost_no_macs(tmp_path):
    text = """n = LayerNormalization x gain; up = MatMul n wu; hidden = Add up bu
        active = Gelu hidden; down = MatMul active wd; total = Add x down
        y = LayerNormalization total gain"""
    weights = {"wu": floats(WIDTH, 512) / 6, "bu": floats(512) / 4, "wd": floats(512, WIDTH) / 8}
    weights["wu"][:, [7, 40]] *= 600
    weights["bu"][[7, 40]] = -900
    model = make_model(steps(text), {"x": (1, 64, WIDTH)}, CONSTANTS | weights, opset=20)
    given, sample = import_onnx(saved(model, tmp_path)), {"x": floats(1, 64, WIDTH)}
    split, errors = quantize(given, [sample])
    whole, _ = quantize(given, [sample], precision={"active": "int8"})
    assert {"up", "up/outliers", "down", "down/outliers"} <= {each.name for each in errors}
    assert sum(each.macs for each in split.nodes) == sum(each.macs for each in whole.nodes)
    (wanted,) = oracle(model).run(None, sample)
    better, worse = (evaluate_graph(graph, sample["x"])[0] - wanted for graph in (split, whole))
    assert np.linalg.norm(better) < np.linalg.norm(worse) / 3


def test_uneven_channels_after_a_norm_share_one_grid_fairly(tmp_path):
    constants = {"gain": np.float32([200] + [1] * (WIDTH - 1)), "w": floats(WIDTH, 8)}
    constants["w"][0] /= 200
    model = make_model(
        steps("n = LayerNormalization x gain; y = MatMul n w"), {"x": SHAPE}, constants
    )
    sample = {"x": floats(*SHAPE)}
    graph, _ = quantize(import_onnx(saved(model, tmp_path)), [sample])
    assert_close(evaluate_graph(graph, sample["x"]), oracle(model).run(None, sample), 0.03)


@pytest.mark.full
@pytest.mark.parametrize(
    "config",
    ["tiny", "large", tw.Config.load().override({"units.alu": False})],
    ids=["tiny", "large", "no alu"],
)
def test_an_encoder_gives_the_same_bits_on_other_designs(config, tmp_path):
    model = encoder(tmp_path)
    wishes = {"scores": "int16", "shares": "int16", "context": "int16", "silu": "int16"}
    results = [
        compiled(*model, precision=wishes, **where)[1].outputs["y"]
        for where in ({"config": config}, {"device": "host"})
    ]
    np.testing.assert_array_equal(*results)
