"""Quantising through the public interface, down to the simulator."""

import shlex

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tilewright as tw
from support.manual import code_of
from support.onnx_models import assert_close, floats, make_model, node, oracle, saved
from support.shared import model_file
from tilewright.cli import make_app
from tilewright.cli.quantization import errors_text
from tilewright.compiler.quantize.post_training import LayerError
from tilewright.hardware.verification import verify


@pytest.fixture
def perceptron(tmp_path):
    nodes = [
        node("MatMul", "x a", "hidden"),
        node("Relu", "hidden", "r"),
        node("MatMul", "r b", "y"),
    ]
    return saved(
        make_model(nodes, {"x": ("N", 16)}, {"a": floats(16, 8), "b": floats(8, 4)}), tmp_path
    )


def accelerated_share(report):
    return report.macs / sum(layer.macs for layer in report.layers)


def test_a_quantised_module_runs_on_the_accelerator_and_is_saved_as_int8(perceptron, tmp_path):
    x = floats(30, 16)
    module = tw.compile(perceptron, quantize=x, batch=4)
    result = module.run(x)
    assert accelerated_share(result.report) == 1
    assert "Quantised to int8, calibrated on 30 samples." in result.report.notes
    assert [error.name for error in module.quantization_errors] == ["hidden", "y"]
    assert_close([result.outputs["y"]], oracle(onnx.load(perceptron)).run(None, {"x": x}), 0.02)
    module.save(tmp_path / "saved.twm")
    assert np.array_equal(tw.load(tmp_path / "saved.twm").run(x).outputs["y"], result.outputs["y"])


def test_the_command_prints_each_layers_error_and_labels_random_calibration(perceptron):
    printed = (
        CliRunner().invoke(make_app(), ["run", str(perceptron), "--quantize", "random"]).output
    )
    assert "Quantisation error" in printed
    assert [line.split()[:3] for line in printed.splitlines() if " matmul " in line][:2] == [
        ["hidden", "matmul", "int8"],
        ["y", "matmul", "int32"],
    ]
    assert "random calibration" in printed


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (np.ones((3, 15)), r"calibration: input 'x' has shape \[1, 16\]"),
        (np.full((3, 16), np.nan), "calibration: input 'x' holds NaN"),
        ("randm", "calibration: cannot read randm"),
    ],
)
def test_bad_calibration_is_named(perceptron, calibration, message):
    with pytest.raises(tw.TilewrightError, match=message):
        tw.compile(perceptron, quantize=calibration)


def test_the_command_sets_precisions_and_shows_them(perceptron, cli):
    flags = "--precision", "y=int8", "--precision", "*=int16", "--precision", "y=float"
    printed = cli("run", perceptron, "--quantize", "random", *flags)[1]
    assert [line.split()[:4] for line in printed.splitlines() if " matmul " in line][:2] == [
        ["hidden", "matmul", "int16", "int16"],
        ["y", "matmul", "float32", "float"],
    ]


@pytest.mark.parametrize(
    ("precision", "integers", "keeps_floats"),
    [
        ({"*": "int16"}, "int16", False),
        ({"*": "int16", "y": "float"}, "int16", True),
        ({"*": "float"}, None, True),
    ],
)
def test_the_notes_name_the_precisions_in_use(perceptron, precision, integers, keeps_floats):
    notes = tw.compile(perceptron, quantize=floats(5, 16), precision=precision).report().notes
    said = [note for note in notes if note.startswith("Quantised")]
    assert said == [f"Quantised to {integers}, calibrated on 5 samples."] * bool(integers)
    assert any("--precision keeps in float" in note for note in notes) == keeps_floats
    assert not any("--quantize" in note for note in notes)


@pytest.mark.parametrize(
    ("quantize", "precision", "message"),
    [
        ("random", {"hiden": "int16"}, "no layer is called 'hiden'. Did you mean 'hidden'"),
        ("random", {"conv*": "int16"}, r"no layer is called 'conv\*'"),
        ("random", {"y": "int4"}, "'y' cannot be 'int4'; it may be int8, int16 or float"),
        ("random", {"y": 16}, "each item of 'precision' must be a string"),
        (None, {"y": "int16"}, "--precision .* needs --quantize"),
    ],
)
def test_a_bad_precision_is_named(perceptron, quantize, precision, message):
    with pytest.raises(tw.TilewrightError, match=message):
        tw.compile(perceptron, quantize=quantize, precision=precision)


def test_quantising_an_int8_model_says_that_nothing_changed():
    assert any(
        "Nothing was" in n for n in tw.compile("matmul:4x4x4", quantize="random").report().notes
    )


def test_the_manuals_commands_run(perceptron, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    perceptron.rename("net.onnx")
    np.save("samples.npy", floats(5, 16))
    for command in code_of("models.md", "sh").splitlines():
        assert "Quantised" in CliRunner().invoke(make_app(), shlex.split(command)[1:]).output


@pytest.mark.full
def test_the_manuals_pytorch_snippet_runs(tmp_path, monkeypatch):
    pytest.importorskip("torch", reason="needs the torch extra")
    monkeypatch.chdir(tmp_path)
    exec(code_of("models.md", "python"), names := {})
    assert accelerated_share(names["module"].report()) == 1


def test_a_torch_module_compiles_and_runs():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    torch.manual_seed(0)
    network, x = torch.nn.Linear(16, 4), floats(20, 16)
    result = tw.from_torch(network, x[:1], "tiny", quantize=x).run(x)
    assert accelerated_share(result.report) == 1
    assert_close([result.outputs["output"]], [network(torch.tensor(x)).detach().numpy()], 0.02)


@pytest.mark.full
def test_resnet8_loses_at_most_two_points():
    folder = model_file("resnet8").parent
    # The int8 model's input has a scale of 1 and a zero point of -128.
    images, truth = np.load(folder / "input.npy").astype("f") + 128, np.load(folder / "labels.npy")

    def correct(**options):
        (scores,) = tw.compile(model_file("resnet8_float"), **options).run(images).outputs.values()
        return int((scores.argmax(axis=1) == truth).sum())

    exact, quantised = correct(device="host"), correct(quantize=images[:20])
    print(f"float {exact}, int8 {quantised}, of {len(truth)}")
    assert exact > 0.8 * len(truth)
    assert quantised >= exact - 0.02 * len(truth)


# Model-written sentences: the first half calibrates and the second is measured.
SENTENCES = """The harbour was quiet until the fishing boats came back at dawn.
Please reset your password before the end of the month.
A compiler turns source code into instructions that a processor can run.
She planted tomatoes, basil and two rows of beans behind the shed.
Interest rates rose for the third time this year, and markets fell sharply.
What is the tallest mountain in South America?
The patient reported a mild headache and was sent home to rest.
He scored twice in the second half, but the visitors still won 3-2.
Stir the sauce over a low heat until it thickens.
Thanks!
The treaty, signed in 1648 after years of talks, ended a war that had ruined much of the continent.
Our train was cancelled, so we spent the night in a small hotel near the station.
Whales communicate over long distances with low sounds.
How do I change a flat tyre on a bicycle?
The committee will publish its findings on housing costs next spring.
I did not enjoy the film, although the music was wonderful.
Water boils at a lower temperature at high altitude.
The library is closed on Sundays and public holidays.
A neural network learns by adjusting millions of weights to reduce its error on examples.
Two children were building a snowman in the park.
Good morning.
The court ruled that the contract was void because neither party had signed it.
Mix the flour with cold butter, add an egg, and chill the dough for an hour before rolling it out.
Sales of electric cars doubled between 2020 and 2022.""".splitlines()


def minilm():
    """Its file, and a function from sentences to its inputs at 128 tokens."""
    hub, tokenizers = pytest.importorskip("huggingface_hub"), pytest.importorskip("tokenizers")
    try:
        path, vocabulary = (
            hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
            for name in ("onnx/model.onnx", "tokenizer.json")
        )
    except OSError as error:
        pytest.skip(f"cannot download Xenova/all-MiniLM-L6-v2: {error}")
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding(length=128)

    def encoded(sentences):
        rows = tokenizer.encode_batch(sentences)
        fields = {
            "input_ids": "ids",
            "attention_mask": "attention_mask",
            "token_type_ids": "type_ids",
        }
        return {
            name: np.int64([getattr(row, field) for row in rows]) for name, field in fields.items()
        }

    return path, encoded


def cosines_of(states, exact, inputs):
    def embeddings(each):
        pooled = (each * inputs["attention_mask"][..., None]).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    return (embeddings(states) * embeddings(exact)).sum(axis=1)


@pytest.mark.full
def test_minilm_compiled_once_gives_the_bits_of_static_compiles(tmp_path):
    path, encoded = minilm()
    samples, long = encoded(SENTENCES[:12]), encoded([" ".join(SENTENCES[12:20])])
    tw.compile(path, shapes={"input_ids": (1, "1:128")}, quantize=samples).save(tmp_path / "m.twm")
    module, exact = tw.load(tmp_path / "m.twm"), oracle(onnx.load(path))
    for count in (1, 7, 64, 128):
        inputs = {name: rows[:, :count] for name, rows in long.items()}
        result = module.run(inputs)
        static = tw.compile(path, shapes={"input_ids": (1, count)}, quantize=samples).run(inputs)
        (states,), (wanted,) = result.outputs.values(), static.outputs.values()
        np.testing.assert_array_equal(states, wanted)
        assert result.report.total_cycles == static.report.total_cycles
        (cosine,) = cosines_of(states, *exact.run(None, inputs), inputs)
        print(f"{count} tokens: cosine {cosine:.4f}, {result.report.total_cycles:,} cycles")
        assert cosine >= 0.95 and result.report.launches == 1


@pytest.mark.full
def test_minilm_keeps_its_embeddings_in_one_launch():
    path, encoded = minilm()
    inputs = encoded(SENTENCES[12:])
    module = tw.compile(path, shapes={"input_ids": (1, 128)}, quantize=encoded(SENTENCES[:12]))
    result = module.run(inputs)
    (exact,), (states,) = oracle(onnx.load(path)).run(None, inputs), result.outputs.values()
    cosines = cosines_of(states, exact, inputs)
    print(f"cosine: mean {cosines.mean():.4f}, least {cosines.min():.4f}")
    print(f"{accelerated_share(result.report):.1%} of MACs, {result.report.total_cycles:,} cycles")
    assert cosines.mean() >= 0.985
    assert result.report.launches == 1
    assert not [
        x.name
        for x in result.report.layers
        if x.device == "host" and "/encoder" in x.name and x.ops != ["dequantize"]
    ]
    assert result.report.seconds + result.report.host_seconds_estimate <= 0.070
    checked = verify(module, {name: rows[:1] for name, rows in inputs.items()})
    assert checked.problems == [] and checked.total.error == 0


@pytest.mark.full
def test_the_keyword_transformer_takes_one_launch():
    path = model_file("keyword_transformer_float")
    x, (wanted,) = (
        np.load(path.with_name("input.npy")),
        np.load(path.with_name("expected.npz")).values(),
    )
    module = tw.compile(path, quantize=x)
    result = module.run(x)
    (scores,) = result.outputs.values()
    error = np.linalg.norm(scores.ravel() - wanted.ravel()) / np.linalg.norm(wanted)
    print(f"{error:.1%} RMS, {result.report.total_cycles:,} cycles")
    assert error <= 0.07
    assert result.report.launches == 1
    assert result.report.end_to_end_seconds <= 0.009
    checked = verify(module, x[:1])
    assert checked.problems == [] and checked.total.error == 0


def test_a_long_models_table_shows_the_rises_that_last():
    levels = np.repeat([0.01, 0.05, 0.1, 0.15, 0.2], 20)
    levels[[10, 30, 50, 70, 90]] = 0.5
    errors = [LayerError(f"layer{n}", "matmul", "int8", level) for n, level in enumerate(levels)]
    rows = errors_text(errors, 80, every_layer=False).plain.splitlines()
    shown = [row.split()[0] for row in rows if "matmul" in row]
    assert shown == ["layer20", "layer40", "layer60", "layer80", "layer99"]


def test_a_long_models_errors_leave_room_for_the_report(cli, tmp_path):
    builder, random = tw.graph.GraphBuilder("deep"), np.random.default_rng(0)
    x = builder.input("x", (4, 16), "float32")
    for number in range(70):
        weights = builder.constant(np.linalg.qr(random.standard_normal((16, 16)))[0].astype("f"))
        x = builder.apply(tw.graph.op("matmul"), x, weights, name=f"dense{number}")
    builder.output("y", x)
    tw.compile(builder.build(), device="host").save(tmp_path / "deep.twm")
    options = tmp_path / "deep.twm", "--device", "sim", "--quantize", "random"
    out = cli("run", *options)[1]
    assert len(out.splitlines()) == 60 and "Where it grows most, of 70 layers" in out
    assert "dense69 " in out.partition("deep takes")[0]
    assert cli("inspect", *options)[1].count("%") >= 70
