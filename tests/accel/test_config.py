import pytest

from tilewright.accel.config import Config
from tilewright.accel.config_file import to_toml
from tilewright.accel.errors import TilewrightError
from tilewright.accel.memories import SCRATCHPADS, capacity_bytes
from tilewright.accel.presets import PRESETS


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        path = tmp_path / "my accel.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config.load(path)

    return write_and_load


@pytest.mark.parametrize(
    ("preset", "side", "budget_kib", "bus_bytes"),
    [("tiny", 8, 96, 4), ("default", 16, 448, 8), ("large", 32, 2048, 16)],
)
def test_presets_keep_to_their_budgets(preset, side, budget_kib, bus_bytes):
    config = Config.load(preset)
    assert (config.gemm.block_in, config.gemm.block_out) == (side, side)
    assert config.dram.bytes_per_cycle == bus_bytes
    assert sum(capacity_bytes(memory, config) for memory in SCRATCHPADS) <= budget_kib * 1024


@pytest.mark.parametrize("preset", PRESETS)
def test_a_printed_configuration_loads_back(preset, load):
    config = Config.load(preset).override({"clock_mhz": 53.3, "dram.latency": 7})
    assert load(to_toml(config)) == config


def test_a_file_gives_only_what_differs_from_the_default(load):
    assert load("").to_dict() == Config().to_dict()
    assert load("[gemm]\nblock_in = 8").to_dict() == Config().to_dict() | {"gemm.block_in": 8}


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf[dram]\nlatency = 5\n",
        b"[dram]\r\nlatency = 5\r\n",
        b"dram.latency = 5",
        b'"dram.latency" = 5',
        b"[DRAM]\nLatency = 5",
        b'format_version = "1"\ndram.latency = "5"',
    ],
)
def test_files_from_any_editor_load(content, load):
    assert load(content).dram.latency == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[gemm]\nblok_in = 8", "unknown key 'gemm.blok_in'. Did you mean 'gemm.block_in'"),
        ("[gemm]\nblock_in = 10", "gemm.block_in = 10: should be a multiple of 4 from 4 to 128"),
        (
            "[gemm]\nblock_in = 128\nblock_out = 128\n[sram]\nweight_kib = 48",
            "sram.weight_kib = 48: should be at least 64 for an array of gemm.block_in = 128",
        ),
        ("[gemm\n", "not valid TOML"),
        ("format_version = 99", "format_version 99"),
        ('"dram.latency" = 1\n[dram]\nlatency = 2', "'dram.latency' is given twice"),
        ("clock_mhz = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(content, message, load):
    with pytest.raises(TilewrightError, match=rf"my accel\.toml.*{message}"):
        load(content)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("gemm.block_out", 132),
        ("gemm.block_in", "wide"),
        ("gemm.block_in", [8]),
        ("gemm.dataflow", "output-stationary"),
        ("gemm.dataflow", True),
        ("gemm.sparsity", "1:4"),
        ("gemm.sparsity", 2),
        ("sram.activation_kib", 8),
        ("dram.latency", 0),
        ("dram.latency", 1001),
        ("dram.latency", 2.5),
        ("dram.latency", True),
        ("clock_mhz", 0),
        ("clock_mhz", float("nan")),
        ("clock_mhz", float("inf")),
    ],
)
def test_a_bad_value_names_its_key(key, value):
    with pytest.raises(TilewrightError, match=f"^{key} = "):
        Config().override({key: value})


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("gemm.dataflow", " Systolic", "systolic"),
        ("gemm.sparsity", '"2:4"', "2:4"),
        ("gemm.sparsity", "None", "none"),
    ],
)
def test_a_name_is_taken_as_typed_and_loads_back(key, typed, value, load):
    config = Config().override({key: typed})
    assert config.to_dict()[key] == value
    assert load(to_toml(config)) == config == Config.from_dict(config.to_dict())


def test_a_systolic_array_that_skips_zeros_is_refused_by_both_keys():
    with pytest.raises(TilewrightError, match=r"^gemm\.dataflow = .* gemm\.sparsity = "):
        Config().override({"gemm.dataflow": "systolic", "gemm.sparsity": "2:4"})


def test_an_unknown_preset_lists_the_presets():
    with pytest.raises(TilewrightError, match=r"'huge' is neither a file nor a preset \(tiny, "):
        Config.load("huge")


def test_a_directory_is_refused(tmp_path):
    with pytest.raises(TilewrightError, match="cannot read"):
        Config.load(tmp_path)


def test_override_leaves_the_original_alone():
    config = Config()
    assert config.override({"dram.latency": 100}).dram.latency == 100
    assert config.dram.latency == 32


def test_a_copy_of_a_design_hashes_by_its_own_keys():
    design = Config.load()
    assert hash(design) == hash(design.override({}))
    faster = design.model_copy(update={"clock_mhz": 200.0})
    assert hash(faster) == hash(design.override({"clock_mhz": 200})) != hash(design)


@pytest.mark.parametrize(
    ("columns", "asked", "built"), [(8, 16, 8), (12, 16, 4), (24, 16, 8), (96, 48, 32), (128, 4, 4)]
)
def test_the_lanes_are_a_power_of_two_that_divides_the_columns(columns, asked, built):
    assert Config().override({"gemm.block_out": columns, "vector.lanes": asked}).lanes == built
