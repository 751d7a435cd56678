"""The banked DRAM against DRAMsim3, and against sums that can be done on paper. Its agreement with
the RTL bench is tested in hw_rtl/test_memory_systems.py."""

import pytest

from benchmarks.dram import BURSTS, DDR3, DRAMSIM3, LPDDR4, MIB, Reads
from tilewright.accel.config import Config
from tilewright.accel.dram_timing import bank_timing
from tilewright.accel.isa import End, Load, Store
from tilewright.sim.timing import time_program
from tilewright.sim.timing.banks import Banks

NEXT_BANK, SAME_BANK = 2048, 8 * 2048


def timed(config, *program):
    return time_program([*program, End()], config, entry=64 * MIB)


@pytest.mark.parametrize("pattern", DRAMSIM3, ids=str)
def test_reads_are_within_a_tenth_of_dramsim3_s_rate_and_mixed_traffic_a_fifth(pattern):
    rates = [pattern.megabytes_per_second(config) for config in (DDR3, LPDDR4)]
    assert rates == pytest.approx(DRAMSIM3[pattern], rel=0.1 if isinstance(pattern, Reads) else 0.2)


@pytest.mark.parametrize(("config", "expected"), [(DDR3, (30, 45, 60)), (LPDDR4, (24, 42, 60))])
def test_an_idle_hit_miss_and_conflict_take_dramsim3s_nanoseconds(config, expected):
    banks = Banks(bank_timing(config))
    miss, hit, conflict = (
        (banks.first_beat(cycle, address, 1, 8, writes=False) - cycle) * 1000 / config.clock_mhz
        for cycle, address in ((0, 0), (100, 64), (200, SAME_BANK))
    )
    assert (hit, miss, conflict) == pytest.approx(expected, rel=0.1)


def test_a_controller_may_pause_between_banks():
    def last_of_four_hits(pause, other_row):
        config = DDR3.override({"clock_mhz": 400, "dram.bank_change_cycles": pause})
        banks = Banks(bank_timing(config))
        for address in (other_row, 0):
            banks.first_beat(0, address, 1, 8, writes=False)
        return [banks.first_beat(500, at, 1, 8, writes=False) for at in (0, other_row) * 2][-1]

    t_ccd = 4
    assert last_of_four_hits(10, NEXT_BANK) == last_of_four_hits(0, NEXT_BANK) + 3 * (10 - t_ccd)
    assert last_of_four_hits(10, 64) == last_of_four_hits(0, 64)


def test_each_loss_goes_to_its_own_cause():
    # A cycle is a clock of the device.
    config = DDR3.override({"clock_mhz": 400})
    banks = Banks(bank_timing(config))
    banks.first_beat(0, 0, 1, 8, writes=False)  # t_rcd
    banks.first_beat(100, SAME_BANK, 1, 8, writes=False)  # t_rp + t_rcd
    banks.first_beat(200, SAME_BANK, 1, 8, writes=True)
    banks.first_beat(200, SAME_BANK, 1, 8, writes=False)  # t_cwl + 4 + t_wtr, less t_ccd
    banks.first_beat(3119, SAME_BANK, 1, 8, writes=False)  # t_rp + t_rfc, and t_rcd
    assert banks.counts()._asdict() == {
        "hits": 2,
        "misses": 2,
        "conflicts": 1,
        "activation_cycles": 6 + 6,
        "conflict_cycles": 6 + 6,
        "turnaround_cycles": 5 + 4,
        "refresh_cycles": 6 + 64,
    }


def test_a_delay_that_a_slow_bus_hides_is_not_lost():
    stream = Load(length=100_000)
    fast, slow = (timed(DDR3.override({"dram.bytes_per_cycle": n}), stream) for n in (8, 2))
    assert fast.banks.conflict_cycles + fast.banks.activation_cycles > 100
    assert slow.banks.conflicts + slow.banks.misses > 100_000 / NEXT_BANK
    assert slow.banks.conflict_cycles + slow.banks.activation_cycles < 20


@pytest.mark.parametrize("config", [DDR3, LPDDR4, DDR3.override({"clock_mhz": 100})])
def test_the_lost_cycles_are_those_that_a_device_without_such_delays_saves(config):
    free = dict.fromkeys(["t_rcd", "t_rp", "t_ras", "t_rtp", "t_rrd", "t_faw", "t_refi"], 0)
    load = Load(length=64, rows=BURSTS, dram_row_stride=NEXT_BANK)
    real, ideal = timed(config, load), timed(config.override({"dram": free}), load)
    lost = real.banks.activation_cycles + real.banks.conflict_cycles + real.banks.refresh_cycles
    assert lost == pytest.approx(real.total_cycles - ideal.total_cycles, abs=real.total_cycles / 50)


def test_sdr_moves_two_bytes_a_clock_however_wide_the_bus():
    config = Config().override({"dram.standard": "sdr-100", "dram.bytes_per_cycle": 64})
    assert 0.97 < 100_000 / 2 / timed(config, Load(length=100_000)).total_cycles < 1


LATER = {
    "t_cl": 40, "t_cwl": 40, "t_rcd": 15, "t_rp": 40, "t_ras": 90, "t_rtp": 40, "t_wr": 40,
    "t_wtr": 40, "t_rtw": 40, "t_ccd": 8, "t_rrd": 20, "t_faw": 200, "t_rfc": 400, "t_refi": 500,
    "banks": 1, "row_bytes": 128, "data_bits": 8, "clock_mhz": 200, "controller_latency": 30,
}  # fmt: skip


@pytest.mark.parametrize(("key", "value"), LATER.items())
def test_every_timing_has_an_effect(key, value):
    def cycles(config):
        program = [Load(length=16, rows=200, dram_row_stride=NEXT_BANK)]
        for turn in range(20):
            strided = {"length": 256, "rows": 3, "dram": 256 * turn, "dram_row_stride": SAME_BANK}
            program += [Load(**strided), Store(**strided)]
        program += [op(length=16) for _ in range(30) for op in (Load, Store)]
        return timed(config, *program).total_cycles

    assert cycles(DDR3.override({f"dram.{key}": value})) > cycles(DDR3)


@pytest.mark.parametrize("outstanding", [1, 3, 64])
def test_short_runs_are_limited_by_the_outstanding_bursts(outstanding):
    config = Config().override({"dram.outstanding_bursts": outstanding, "dram.latency": 99})

    def cycles(rows):
        return timed(config, Load(length=8, rows=rows, dram_row_stride=64)).total_cycles

    assert cycles(20 * outstanding) - cycles(10 * outstanding) == 10 * (99 + 1)
