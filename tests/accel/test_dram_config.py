import pickle

import pytest

from tilewright.accel.config import Config
from tilewright.accel.config_file import to_toml
from tilewright.accel.dram_standards import STANDARDS
from tilewright.accel.errors import TilewrightError

DDR3 = Config().override({"dram.standard": "ddr3-800"})


def through_a_file(config, tmp_path):
    (tmp_path / "saved.toml").write_text(to_toml(config))
    return Config.load(tmp_path / "saved.toml")


@pytest.mark.parametrize(
    "saved",
    [
        through_a_file,
        lambda config, _: config,
        lambda config, _: Config.from_dict(config.to_dict()),
        lambda config, _: pickle.loads(pickle.dumps(config)),
    ],
)
def test_another_standard_brings_its_timings_but_for_those_that_were_set(saved, tmp_path):
    # The value that is set is also DDR3's own, which must not make it look unset.
    config = saved(DDR3.override({"dram.t_rp": 6}), tmp_path)
    changed = config.override({"dram.standard": "lpddr4-3200"})
    assert changed.dram.device == STANDARDS["lpddr4-3200"]._replace(t_rp=6)
    assert changed.override({"dram.t_rp": "auto"}).dram.device == STANDARDS["lpddr4-3200"]


def test_names_are_read_as_people_type_them():
    typed = {"dram.standard": " DDR3-800", "dram.t_cl": '"Auto"', "dram.t_rp": "6"}
    assert Config().override(typed) == DDR3.override({"dram.t_rp": 6})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"t_ras": 3}, r"^dram.t_ras = 3, dram.t_rcd = 6 \(from ddr3-800\): t_ras should be at"),
        ({"t_rcd": 16}, r"^dram.t_rcd = 16, dram.t_ras = 15 \(from ddr3-800\)"),
        ({"t_rfc": 3120}, r"^dram.t_rfc = 3120, dram.t_refi = 3120 .*only refreshes"),
        ({"t_refi": 64}, r"^dram.t_refi = 64, "),
        ({"t_faw": 3}, r"^dram.t_faw = 3, dram.t_rrd = 4"),
        ({"burst_length": 16}, r"^dram.burst_length = 16, dram.t_ccd = 4 .*at least the 8 clocks"),
        ({"burst_length": 1}, r"^dram.burst_length = 1, dram.data_rate = 2"),
        ({"data_bits": 256, "row_bytes": 128}, r"^dram.row_bytes = 128, .*more than a row"),
        ({"t_cl": -1}, r"^dram.t_cl = -1: should be greater than or equal to 0"),
        ({"t_cl": 2.5}, r"^dram.t_cl = 2.5: should be a valid integer"),
        ({"t_cl": True}, r"^dram.t_cl = True: should be a number or 'auto'"),
        ({"banks": 6}, r"^dram.banks = 6: should be a power of two from 1 to 64"),
        ({"standard": "ddr5"}, r"^dram.standard = 'ddr5': should be one of fixed, sdr-100, "),
        ({"standard": [3]}, r"^dram.standard = \[3\]: should be one of"),
        ({"outstanding_bursts": 65}, r"^dram.outstanding_bursts = 65: "),
    ],
)
def test_a_device_that_cannot_be_names_its_keys(keys, message):
    with pytest.raises(TilewrightError, match=message):
        DDR3.override({"dram": keys})


def test_a_clock_too_fast_to_count_in_picoseconds_is_refused():
    with pytest.raises(TilewrightError, match=r"^clock_mhz = 1e\+09: with dram.standard = ddr3"):
        DDR3.override({"clock_mhz": 1e9})
