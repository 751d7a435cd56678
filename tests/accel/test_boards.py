import pytest
from litedram import modules

from tilewright import Config, TilewrightError
from tilewright.accel.boards import BOARDS, board_keys, controller_cycles, find_board


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_dram_is_timed_as_litedram_times_it_at_every_clock(board):
    least, most = board.clock_range_mhz
    for clock_mhz in range(least, most + 1, 5):
        theirs = getattr(modules, board.chip.name)(clock_mhz * 1e6, f"1:{board.phases}")
        for name in ("rp", "rcd", "ras", "wr", "wtr", "rrd"):
            ours = controller_cycles(getattr(board.chip, f"t_{name}"), board, clock_mhz)
            assert ours == getattr(theirs.timing_settings, f"t{name.upper()}"), (clock_mhz, name)
        device = Config().override(board_keys(board, clock_mhz)).dram.device
        assert device.t_refi == theirs.timing_settings.tREFI * board.phases
        assert (device.banks, device.row_bytes) == (theirs.nbanks, 2 * theirs.ncols)
        assert board.chip.size_bytes == device.banks * device.row_bytes * theirs.nrows


@pytest.mark.parametrize("name", BOARDS)
def test_a_boards_preset_has_64_multipliers_and_one_clock(name):
    config = Config.load(name)
    assert config.multipliers >= 64
    assert config.clock_mhz == config.host.clock_mhz == config.dram.clock_mhz / BOARDS[name].phases


def test_a_wrong_name_or_clock_is_refused():
    with pytest.raises(TilewrightError, match=r"'ulx3'\. Did you mean 'ulx3s'\? The boards are"):
        find_board("ulx3")
    with pytest.raises(TilewrightError, match="clock_mhz = 10: on ecpix5, it should be from 40"):
        board_keys(find_board("ECPIX5"), 10)


@pytest.mark.parametrize("name", BOARDS)
def test_a_boards_dram_and_host_follow_its_clock(name):
    faster = Config.load(name).override({"clock_mhz": "90", "host.launch_cycles": 5})
    wanted = board_keys(BOARDS[name], 90) | {"host.launch_cycles": 5}
    assert wanted.items() <= faster.to_dict().items()
    with pytest.raises(TilewrightError, match=f"clock_mhz = 500: on {name}"):
        faster.override({"clock_mhz": 500})


@pytest.mark.parametrize("name", [*BOARDS, "pynq-z1"])
def test_another_dram_does_not_take_a_boards_timings(name):
    config = Config.load(name)
    changes = {"dram.standard": "lpddr4-3200", "dram.t_rp": 31}
    plain = Config().override(changes | {"dram.bytes_per_cycle": config.dram.bytes_per_cycle})
    assert config.override(changes).dram == plain.dram


def test_timings_and_clocks_of_a_users_own_stay():
    own = Config().override({"dram.standard": "ddr3-800", "dram.t_rp": 9})
    changed = own.override({"dram.standard": "lpddr4-3200", "clock_mhz": 200})
    assert (changed.dram.t_rp, changed.host) == (9, own.host)
    apart = Config.load("ulx3s").override({"clock_mhz": 200, "dram.clock_mhz": 100})
    assert (apart.dram.clock_mhz, apart.host.clock_mhz) == (100, 40)
