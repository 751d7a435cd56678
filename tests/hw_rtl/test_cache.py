import errno
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.netlist import design_key


class Builder:
    def __init__(self):
        self.key, self.builds = uuid.uuid4().hex, 0

    def build(self, folder):
        self.builds += 1
        (folder / "out").write_text("content")
        return folder / "out"

    def get(self):
        return cached_file(self.key, ".txt", self.build)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "my [cache]"))
    return tmp_path / "my [cache]"


def test_a_file_is_built_once(root):
    builder = Builder()
    assert builder.get() == builder.get()
    assert builder.get().is_relative_to(root)
    assert builder.builds == 1


def test_a_damaged_file_is_rebuilt(root):
    builder = Builder()
    builder.get().write_text("cont")
    assert builder.get().read_text() == "content"
    assert builder.builds == 2


def test_a_cache_that_cannot_be_written_is_bypassed(root):
    root.write_text("a file, where even root cannot make a folder")
    builder = Builder()
    assert builder.get().read_text() == builder.get().read_text() == "content"
    assert builder.builds == 1


def test_a_failed_build_stores_nothing(root):
    builder = Builder()
    with pytest.raises(ZeroDivisionError):
        cached_file(builder.key, ".txt", lambda folder: 1 / 0)
    assert builder.get().read_text() == "content"


def test_parallel_callers_share_one_build(root):
    builder, barrier = Builder(), threading.Barrier(4)

    def get(_):
        barrier.wait()
        return builder.get()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(get, range(4)))) == 1
    assert builder.builds == 1


def test_a_fingerprint_follows_contents_and_facts(tmp_path):
    source = tmp_path / "source"
    source.write_text("a")
    first = fingerprint([source], 1)
    assert fingerprint([source], 1) == first != fingerprint([source], 2)
    source.write_text("b")
    assert fingerprint([source], 1) != first


@pytest.mark.parametrize(
    ("key", "value"), [(k, v) for k, v in Config().to_dict().items() if not isinstance(v, str)]
)
def test_only_keys_that_shape_the_hardware_need_a_rebuild(key, value):
    of_the_bus = "dram.bytes_per_cycle", "dram.outstanding_bursts"
    shapes = key.startswith(("gemm.", "vector.", "units.", "sram.", "queues.", *of_the_bus))
    changed = Config().override({key: value // 2 if isinstance(value, int) else value + 1})
    assert (design_key(changed) != design_key(Config())) == shapes


def test_multipliers_from_luts_are_other_hardware():
    keys = [design_key(Config().override({"fpga.array_dsps": n})) for n in (0, 255, 256)]
    assert len(set(keys)) == 3 and keys[-1] == design_key(Config())


def test_a_build_that_fills_the_disk_says_where(root):
    def build(folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(TilewrightError, match=r"cannot build the RTL in .*No space left.*TMPDIR"):
        cached_file("key", ".txt", build)
