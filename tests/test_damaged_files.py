"""Whatever is in a file, its reader gives a result that can be used, or a `TilewrightError`.

The TFLite, PyTorch, module and array readers have such tests beside their others.
"""

import json
from functools import partial

import onnx.parser
import pytest

import tilewright as tw
from support import liberty
from support.damage import altered, assert_read_or_refused, damaged
from support.language_models import saved_model
from support.shared import ROOT
from tilewright.accel.cache import Cache
from tilewright.accel.config_file import to_toml
from tilewright.compiler.frontends.onnx import import_onnx
from tilewright.explore import Space
from tilewright.hw_rtl.silicon.liberty import read_library
from tilewright.report.views import page

pytestmark = pytest.mark.filterwarnings("ignore")

IN_TEXT = b'0123456789 .,-_e"=:;()[]{}\n\\x\xff'
NEAR_MISSES = [None, True, -1, 0, 1, 3, 7, 65, 2**31, 10**400, 0.5, 1e308, "", "x", [], {}, [[]]]


def counts(quick, total):
    return pytest.mark.parametrize("count", [quick, pytest.param(total, marks=pytest.mark.full)])


@counts(40, 3000)
def test_a_cell_library(count, tmp_path):
    copies = damaged(liberty.TEXT.encode(), count, IN_TEXT + b"!&|+'AB")
    assert_read_or_refused(copies, tmp_path / "a.lib", lambda p: read_library(p.read_bytes(), "a"))


@counts(10, 1000)
def test_a_configuration_with_banked_dram(count, tmp_path):
    keys = {"dram.standard": "ddr3-800", "gemm.dataflow": "systolic", "units.pool": False}
    config = tw.Config().override(keys)
    numbers = {f"dram.{key}": 12 for key in ("t_cl", "t_rcd", "t_rp", "t_wr", "t_rtp", "t_rrd")}
    numbers |= {"dram.banks": 16, "dram.row_bytes": 1024, "dram.t_refi": 3000, "dram.t_rfc": 50}
    lines = (
        line.partition("#")[0].strip() for line in to_toml(config.override(numbers)).split("\n")
    )
    text = "\n".join(line for line in lines if line and "auto" not in line)
    copies = damaged(text.encode(), count, b"0123456789" * 4 + IN_TEXT)
    assert_read_or_refused(
        copies, tmp_path / "a.toml", lambda p: tw.compile("matmul:4x4x4", p).report()
    )


@counts(40, 3000)
def test_a_space_with_names_and_units(count, tmp_path):
    def read(path):
        space = Space.load(path)
        tw.Config().override(space.overrides(space.size - 1))

    text = """[space]
"dram.standard" = ["fixed", "sdr-100"]
"gemm.sparsity" = ["none", "2:4"]
"units.alu" = [true, false]
"dram.t_cl" = [2, "auto"]
[limits]
sram_kib = 256
"""
    (tmp_path / "a.toml").write_text(text)
    read(tmp_path / "a.toml")
    assert_read_or_refused(damaged(text.encode(), count, IN_TEXT), tmp_path / "a.toml", read)


@counts(10, 600)
def test_a_report_with_banks_silicon_and_a_plug_in_unit(count, tmp_path, monkeypatch):
    def read(path):
        report = tw.Report.load(path)
        for view in (report, tw.Comparison(banked, report), tw.Comparison(report, banked)):
            assert all((str(view), view.to_html(), view.to_csv()))
        assert report.to_trace()

    monkeypatch.setattr(page, "get_plotlyjs", str)
    banked = tw.compile("matmul:4x4x4", tw.Config().override({"dram.standard": "sdr-100"})).report()
    data = json.loads((ROOT / "tests/fixtures/2/report_with_unit.json").read_text())
    data |= banked.model_dump(mode="json", include={"dram_banks", "silicon_estimate"})
    assert_read_or_refused(altered(data, count), tmp_path / "a.json", read)


ONNX_MODELS = {
    "loop": """main (float[2,3] x) => (float[2,3] y, float[3,2,3] all)
        <int64 n = {3}, bool yes = {1}> {
        y, all = Loop (n, yes, x) <body = step (int64 i, bool c, float[2,3] h)
            => (bool d, float[2,3] g, float[2,3] row)
            { d = Identity (c)  g = Tanh (h)  row = Neg (h) }>
    }""",
    "scan": """main (float[3] h0, float[2,3] x) => (float[3] y, float[2,3] all) {
        y, all = Scan (h0, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = step (float[3] h, float[3] r) => (float[3] g, float[3] o)
            { g = Add (h, r)  o = Neg (g) }>
    }""",
    "function": """main (float[2,3] x) => (float[2,3] y) { y = own.Pick <k = 0.5> (x) }
        <domain: "own", opset_import: ["": 17]> Pick <k: float = 0.25> (a) => (b) {
            yes = Constant <value = bool {1}> ()
            b = If (yes) <
                then_branch = first () => (float[2,3] t) { t = LeakyRelu <alpha: float = @k> (a) },
                else_branch = second () => (float[2,3] e) { e = Identity (a) }>
    }""",
    "suppression": """main (float[1,6,4] boxes, float[1,2,6] scores) => (float[n,4] y)
        <int64[1] most = {3}, float[1] overlap = {0.5}, int64 column = {2}, int64 first = {0}> {
        kept = NonMaxSuppression (boxes, scores, most, overlap)
        rows = Gather <axis = 1> (kept, column)
        all = Gather (boxes, first)
        y = Gather (all, rows)
    }""",
    "qonnx": """main (float[1,2] x) => (float[1,2] y)
        <float s = {0.25}, float z = {0}, float bits = {4}, float[2,2] w = {1, 2, -1, 0.5}> {
        q = qonnx.custom_op.general.Quant <signed = 1, narrow = 0> (x, s, z, bits)
        v = qonnx.custom_op.general.BipolarQuant (w, s)
        y = MatMul (q, v)
    }""",
    "dynamic": """main (float[1,1,3,3] x) => (float[1,1,2,2] y)
        <uint8[1,1,2,2] w = {1, 2, 3, 4}, uint8 wz = {2}> {
        q, s, z = DynamicQuantizeLinear (x)
        sums = ConvInteger <strides = [1, 1]> (q, w, z, wz)
        real = Cast <to = 1> (sums)
        y = Mul (real, s)
    }""",
}


@counts(20, 2000)
@pytest.mark.parametrize("name", ONNX_MODELS)
def test_onnx_with_subgraphs_functions_and_other_quantisers(name, count, tmp_path):
    header = '<ir_version: 10, opset_import: ["": 17, "own": 1, "qonnx.custom_op.general": 1]>'
    data = onnx.parser.parse_model(header + ONNX_MODELS[name]).SerializeToString()
    (path := tmp_path / "a.onnx").write_bytes(data)
    import_onnx(path).verify()
    # Small numbers are mostly tags, sizes and types, so more of these copies still parse.
    copies = [*damaged(data, count // 2), *damaged(data, count // 2, bytes(range(12)))]
    assert_read_or_refused(copies, path, lambda path: import_onnx(path).verify())


@pytest.fixture(params=["llama", "gpt2"])
def folder(request, tmp_path, monkeypatch):
    """A language model of one layer, whose quantised weights stay out of the user's cache."""
    named, own = Cache.named, partial(Cache, tmp_path / "weights")
    monkeypatch.setattr(
        Cache, "named", lambda n, size: own(size) if n == "weights" else named(n, size)
    )
    keys = {
        "llama": {"num_hidden_layers": 1, "max_position_embeddings": 32, "head_dim": 16}
        | {"rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0}},
        "gpt2": {"n_layer": 1},
    }
    return saved_model(request.param, tmp_path / "model", **keys[request.param])


def generate(path):
    return tw.language_model(path.parent, context=4, device="host").generate("a", tokens=1).text


@pytest.mark.full
@pytest.mark.parametrize(("name", "count"), [("config.json", 100), ("tokenizer.json", 30)])
def test_a_language_models_json(name, count, folder):
    data = json.loads((folder / name).read_text())
    assert_read_or_refused(altered(data, count, NEAR_MISSES), folder / name, generate)


@pytest.mark.full
def test_the_header_of_a_language_models_weights(folder):
    data = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    headers = [*altered(json.loads(data[8:end]), 60, [*NEAR_MISSES, "I32", "F16"])]
    headers += damaged(data[8:end], 40, IN_TEXT)
    copies = (len(text).to_bytes(8, "little") + text + data[end:] for text in headers)
    assert_read_or_refused(copies, folder / "model.safetensors", generate)


def test_the_index_of_a_language_models_shards(folder):
    (folder / "model.safetensors").rename(folder / "part.safetensors")
    data = {"weight_map": {"a": "part.safetensors", "b": "part.safetensors"}}
    copies, path = altered(data, 30), folder / "model.safetensors.index.json"
    assert_read_or_refused(copies, path, lambda path: tw.language_model(path.parent))
