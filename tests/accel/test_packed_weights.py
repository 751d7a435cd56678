import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.accel.config import Config
from tilewright.accel.isa import IllegalInstruction
from tilewright.accel.packed_weights import pack, packed_bytes, unpack

DEFAULT = Config()


@settings(deadline=None, database=None, max_examples=60)
@given(st.sampled_from([4, 8, 16, 64]), st.integers(1, 9), st.integers(-128, 127), st.integers(0))
def test_any_weights_come_back_as_they_were(bus_bytes, tiles, offset, seed):
    config, random = (
        DEFAULT.override({"dram.bytes_per_cycle": bus_bytes}),
        np.random.default_rng(seed),
    )
    narrowing = random.integers(0, 8, tiles * 8).repeat(32)
    weights = ((random.integers(-128, 128, tiles * 256) >> narrowing) + offset).astype(np.int8)
    stream = pack(weights, offset, config)
    assert stream.size == packed_bytes(weights, offset, config)
    np.testing.assert_array_equal(unpack(stream, weights.size, config), weights)


def test_a_stream_has_the_documented_bits():
    weights = np.int8([3 + 1] + [3] * 14 + [3 - 8] + [3 + 8] + [3] * 15)
    beats = pack(weights, 3, DEFAULT).view("<u8").tolist()
    first_group = 0x8000_0000_0000_0001
    assert beats == [3, 4 | 3 << 3, first_group, 0x0001_0000_0000_0000, 0]


def test_weights_of_four_bits_take_little_more_than_half_their_bytes():
    weights = np.random.default_rng(0).integers(-8, 8, 1 << 16, np.int8)
    assert packed_bytes(weights, 0, DEFAULT) < 0.525 * weights.size


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stream: stream[:-8], "has 18 beats and needs 19"),
        (lambda stream: np.append(stream, stream[:8]), "has 20 beats and needs 19"),
        (lambda stream: stream[:8], "too short"),
        (lambda stream: stream | 0xFF, "under 4 bits"),
    ],
)
def test_a_stream_that_does_not_hold_its_tiles_is_refused(damage, message):
    stream = pack(np.int8([15] + [0] * 255), 0, DEFAULT)
    with pytest.raises(IllegalInstruction, match=message):
        unpack(damage(stream), 256, DEFAULT)
