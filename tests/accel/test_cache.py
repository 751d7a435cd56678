import os

from tilewright.accel.cache import Cache


def test_the_file_that_was_used_longest_ago_makes_way(tmp_path):
    cache = Cache(tmp_path, most_bytes=25)
    (tmp_path / "held.lock").touch()
    os.utime(tmp_path / "held.lock", (0, 0))
    for seconds, key in enumerate(("used", "unused"), start=1):
        os.utime(cache.store(key, ".o", bytes(10)), (seconds, seconds))
    assert cache.find("used", ".o").read_bytes() == bytes(10)
    cache.store("new", ".o", bytes(10))
    assert [key for key in ("used", "unused", "new") if cache.find(key, ".o")] == ["used", "new"]
    assert (tmp_path / "held.lock").exists()


def test_one_key_holds_a_file_of_each_kind(tmp_path):
    cache = Cache(tmp_path, most_bytes=100)
    stored = [cache.store("key", suffix, suffix.encode()) for suffix in (".v", ".il")]
    assert [cache.find("key", suffix) for suffix in (".v", ".il", ".so")] == [*stored, None]
