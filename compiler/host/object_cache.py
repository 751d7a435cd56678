"""Object code kept on disk, under a hash of everything that it is made from."""

import contextlib
import hashlib

import llvmlite

from tilewright.accel.cache import Cache
from tilewright.compiler.host.codegen.modules import Module
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.host.object_code import object_code

FORMAT_VERSION = 1
MAX_CACHE_BYTES = 256 << 20


def cached_object_code(module: Module, cpu: Cpu) -> bytes:
    """Optimised code. A cache that is damaged or cannot be written costs time and nothing else."""
    cache = Cache.named(f"host-v{FORMAT_VERSION}", MAX_CACHE_BYTES)
    facts = llvmlite.__version__, cpu.triple, cpu.name, sorted(cpu.features), cpu.abi
    text = f"{facts}{module.symbols}{module.linked}{module.text}"
    key = hashlib.sha256(text.encode()).hexdigest()
    with contextlib.suppress(OSError):
        if found := cache.find(key, ".o"):
            return found.read_bytes()
    code = object_code(module, cpu)
    with contextlib.suppress(OSError):
        cache.store(key, ".o", code)
    return code
