import pytest

from support.units import row_unit
from tilewright import hw
from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of

DEFAULT = Config()
HARDWARE_CHANGES = [
    {"gemm.block_in": 8},
    {"gemm.block_out": 32},
    {"gemm.dataflow": "systolic"},
    {"gemm.sparsity": "2:4"},
    {"vector.lanes": 8},
    {"sram.activation_banks": 4},
    {"dram.bytes_per_cycle": 4},
    {"dram.outstanding_bursts": 4},
    *(
        {key: value - 1}
        for key, value in DEFAULT.to_dict().items()
        if key.endswith("_kib") and key.startswith("sram.")
    ),
    *({f"queues.{name}": 3} for name, _ in DEFAULT.queues),
    *({f"units.{name}": False} for name, _ in DEFAULT.units),
]


def fingerprint(config):
    return machine_of(config).fingerprint_word


@pytest.mark.parametrize(("preset", "word"), [("tiny", 0x5736B049), ("default", 0x0DE53375)])
def test_a_presets_fingerprint_is_the_one_that_built_hardware_holds(preset, word):
    """Change these only with the encoding or the preset: the old hardware is then refused."""
    assert fingerprint(Config.load(preset)) == word


def test_every_key_that_shapes_the_hardware_changes_it():
    words = {fingerprint(DEFAULT.override(change)) for change in [{}, *HARDWARE_CHANGES]}
    assert len(words) == 1 + len(HARDWARE_CHANGES)


def test_the_system_around_the_hardware_does_not():
    system = {"clock_mhz": 50, "dram.standard": "ddr3-800", "dram.latency": 9, "vector.lanes": 20}
    estimates = {"host.launch_cycles": 1, "energy.mac_pj": 1}
    assert fingerprint(DEFAULT.override(system | estimates)) == fingerprint(DEFAULT)


def test_what_the_multipliers_are_made_of_does_not():
    assert fingerprint(DEFAULT.override({"fpga.array_dsps": 0})) == fingerprint(DEFAULT)


def test_a_plug_in_unit_changes_it_only_if_it_is_built():
    without = fingerprint(DEFAULT)
    hw.register_unit(row_unit("extra", 200))
    try:
        assert fingerprint(Config()) != without
        assert fingerprint(Config().override({"units.extra": False})) == without
    finally:
        hw.unregister_unit("extra")
