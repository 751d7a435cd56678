import subprocess
import sys

import pytest

from tilewright.compiler.host import object_cache
from tilewright.compiler.host.codegen.modules import Module
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.host.object_cache import cached_object_code


def answer(number=42):
    return Module(f"define i32 @answer() {{ ret i32 {number} }}", ("answer",))


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    modules, compile_module = [], object_cache.object_code

    def recording(module, cpu):
        modules.append(module)
        return compile_module(module, cpu)

    monkeypatch.setattr(object_cache, "object_code", recording)
    return modules


def test_code_is_compiled_once_for_each_text_and_processor(compilations):
    native = Cpu.native()
    assert cached_object_code(answer(), native) == cached_object_code(answer(), native)
    assert len(compilations) == 1
    cached_object_code(answer(), Cpu(native.triple))
    cached_object_code(answer(43), native)
    assert len(compilations) == 3


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9] + b"123456789"])
def test_a_damaged_entry_is_rebuilt(compilations, tmp_path, damage):
    code = cached_object_code(answer(), Cpu.native())
    (entry,) = tmp_path.glob("cache/*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [cached_object_code(answer(), Cpu.native()) for _ in range(2)] == [code, code]
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_bypassed(compilations, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert b"answer" in cached_object_code(answer(), Cpu.native())


def test_old_entries_make_way(compilations, tmp_path, monkeypatch):
    monkeypatch.setattr(object_cache, "MAX_CACHE_BYTES", 1)
    for number in "123":
        cached_object_code(answer(number), Cpu.native())
    assert len(list(tmp_path.glob("cache/*/*"))) == 1


def test_a_new_process_runs_cached_code_without_compiling(compilations):
    cached_object_code(answer(), Cpu.native())
    script = f"""
import ctypes
from tilewright.compiler.host import loader, object_cache
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.host.codegen.modules import Module
object_cache.object_code = None
library = loader.Library({answer()!r}, Cpu.native(), optimize=True)
raise SystemExit(ctypes.CFUNCTYPE(ctypes.c_int)(library.address("answer"))())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 42
