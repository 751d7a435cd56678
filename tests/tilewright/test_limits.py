"""What is too large is refused before it takes memory or time, and what is merely long works."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network
from tilewright.compiler.graph import limits
from tilewright.compiler.ops.quantized import Lookup
from tilewright.runtime import array_files

_CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from tilewright.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as stopped:
        print(stopped.code)
"""
_CRAMPED = "--config tiny --set sram.activation_kib=16 --set sram.weight_kib=16"
_REFUSALS = {
    "run matmul:9999999999x4x4": "for one tensor",
    "run matmul:4x99999x99999": "for one tensor",
    "run matmul:4x9999999x4": "channels in a layer",
    f"run matmul:4x4x{'9' * 5000}": "give the sizes",
    "run resnet8 --batch 999999999999999999999": "for one tensor",
    "run resnet8 --shape input=1,99999,99999,3": "for one tensor",
    f"run matmul:1000000x1024x1024 {_CRAMPED}": "instructions",
    "run matmul:4x4x4 --input claims.npy": "claims.npy is damaged",
    "run huge.txt": "too long for a topology",
    "run resnet8 --config huge.txt": "huge.txt: it is over 1 MiB",
    "run resnet8 --config /dev/zero": "it is over 1 MiB",
    "report huge.txt": "above the limit of 16 GiB",
    "report /dev/zero": "is a device",
}


def test_each_refusal_fits_in_a_gibibyte_and_a_minute(tmp_path):
    with (tmp_path / "claims.npy").open("wb") as file:
        header = {"descr": "|i1", "fortran_order": False, "shape": (1 << 40,)}
        np.lib.format.write_array_header_1_0(file, header)
    (tmp_path / "huge.txt").write_text("a, b\n" * 1000)
    os.truncate(tmp_path / "huge.txt", 17 << 30)  # The rest is a hole, which takes no disk.
    done = subprocess.run(
        [sys.executable, "-c", _CAPPED, *_REFUSALS],
        cwd=tmp_path, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert done.stdout.split() == ["2"] * len(_REFUSALS), done.stderr
    for line, message in zip(done.stderr.splitlines(), _REFUSALS.values(), strict=True):
        assert message in line


def test_the_count_that_is_limited_is_near_the_programs_length(monkeypatch):
    length = len(tw.compile("matmul:200x100x300", "tiny").program.segments[0].instructions)
    monkeypatch.setattr(limits, "MAX_ACCELERATOR_CALLS", 2 * length)
    tw.compile("matmul:200x100x300", "tiny")
    monkeypatch.setattr(limits, "MAX_ACCELERATOR_CALLS", length // 2)
    with pytest.raises(tw.TilewrightError, match="of them for 'matmul'"):
        tw.compile("matmul:200x100x300", "tiny")


def test_tensors_past_the_address_space_are_refused():
    net = Network((1 << 20, 1 << 10))
    with pytest.raises(tw.TilewrightError, match="MiB of DRAM"):
        tw.compile(net.build(*(net.lookup(net.input) for _ in range(4))), "large")


def test_an_archive_that_expands_too_far_is_not_unpacked(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(1 << 20, np.int8))
    monkeypatch.setattr(array_files, "MAX_EXPANDED_BYTES", 1 << 19)
    with pytest.raises(tw.TilewrightError, match="unpacks to over"):
        array_files.read_arrays(tmp_path / "x.npz")


@pytest.mark.parametrize("length", [20, pytest.param(5000, marks=pytest.mark.full)])
@pytest.mark.parametrize("device", ["sim", "host"])
def test_a_long_chain_compiles_saves_and_runs(tmp_path, device, length):
    net = Network((1, 8))
    x, sample = net.input, net.sample()
    expected = sample
    for _ in range(length):
        # A permutation loses nothing, so the result depends on every layer.
        table = net.random.permutation(np.arange(-128, 128, dtype=np.int8))
        x = net.builder.apply(Lookup(), x, net.builder.constant(table))
        expected = table[expected.astype(int) + 128]
    tw.compile(net.build(x), device=device).save(tmp_path / "chain.twm")
    np.testing.assert_array_equal(
        tw.load(tmp_path / "chain.twm").run(sample).outputs["y0"], expected
    )
