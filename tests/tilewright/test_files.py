"""Nothing that was on disk is lost, whatever stops a command."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright import files
from tilewright.hw_rtl import bench
from tilewright.hw_rtl.export import files as export_files
from tilewright.modules import compilation

SMALL = "matmul:4x20x40"
WRITES = [
    ["compile", SMALL, "-o"],
    ["compile", SMALL, "--triple", "x86_64-linux-gnu", "-o"],
    *(["run", SMALL, flag] for flag in ("--output", "--json", "--html", "--csv", "--trace")),
]


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "earlier.o"
    path.write_text("earlier")
    return path


@pytest.fixture
def no_long_work(monkeypatch):
    monkeypatch.setattr(compilation, "load_graph", lambda *_, **__: pytest.fail("too late"))


def is_alone_and_whole(path):
    return os.listdir(path.parent) == [path.name] and path.read_text() == "earlier"


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize("command", WRITES)
def test_ctrl_c_during_a_write_is_a_quiet_exit(cli, earlier, monkeypatch, command):
    monkeypatch.setattr(os, "fsync", interrupt)
    status, _, err = cli(*command, earlier)
    assert (status, err.strip()) == (130, "") and is_alone_and_whole(earlier)


@pytest.mark.parametrize("command", WRITES)
def test_a_disk_that_fills_during_a_write_is_named(cli, earlier, monkeypatch, command):
    limits, copymode = resource.getrlimit(resource.RLIMIT_FSIZE), files.shutil.copymode

    def fill_the_disk(*paths):
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
        copymode(*paths)

    monkeypatch.setattr(files.shutil, "copymode", fill_the_disk)
    try:
        status, _, err = cli(*command, earlier)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "cannot write" in err and is_alone_and_whole(earlier)


def test_a_kill_during_a_write_leaves_the_earlier_file(earlier):
    script = (
        "import signal, tilewright.files\n"
        "with tilewright.files.atomic_writer('earlier.o') as file:\n"
        "    file.write(bytes(1 << 20))\n"
        "    signal.raise_signal(signal.SIGKILL)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    assert earlier.read_text() == "earlier"


def test_a_request_to_terminate_leaves_no_draft(earlier):
    script = (
        "import os, signal, tilewright.__main__\n"
        "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)\n"
        "tilewright.__main__.start()"
    )
    command = [sys.executable, "-c", script, *WRITES[0], earlier]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (130, "") and is_alone_and_whole(earlier)


@pytest.mark.parametrize(
    ("stop", "kept"), [(KeyboardInterrupt, "earlier"), (bench.RtlError, "$timescale")]
)
def test_a_waveform_is_kept_after_a_fault_and_not_after_ctrl_c(earlier, monkeypatch, stop, kept):
    class StoppingBench(bench.Bench):
        def __init__(self, config, waves, progress):
            waves.write_text("$timescale")

        def run(self, dram, entry):
            raise stop("stopped")

        def close(self):
            pass

    monkeypatch.setattr(bench, "Bench", StoppingBench)
    with pytest.raises(stop):
        tw.compile(SMALL).run(device="rtl", waves=earlier)
    assert os.listdir() == [earlier.name] and earlier.read_text() == kept


def test_a_replaced_file_keeps_its_mode_and_the_links_to_it(earlier):
    earlier.chmod(0o640)
    os.symlink(earlier, "link")
    files.write_text("link", "later")
    assert (earlier.read_text(), earlier.stat().st_mode & 0o777) == ("later", 0o640)
    assert os.path.islink("link")


def test_a_read_only_file_is_not_replaced(earlier, monkeypatch):
    earlier.chmod(0o444)
    # The superuser may write anything, so answer as for an owner who is not one.
    monkeypatch.setattr(os, "access", lambda path, _: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(tw.TilewrightError, match="permission denied"):
        files.write_text(earlier, "later")
    assert is_alone_and_whole(earlier)


@pytest.mark.parametrize(
    "command",
    [
        "compile earlier.o -o earlier.o",
        "compile resnet8 --config earlier.o -o ./earlier.o",
        "compile resnet8 --quantize earlier.o -o earlier.o",
        "run earlier.o --html earlier.o",
        "run resnet8 --input earlier.o --output earlier.o",
        "run resnet8 --db earlier.o --json earlier.o",
        "report earlier.o --csv earlier.o",
    ],
)
def test_an_input_is_refused_as_an_output(cli, earlier, no_long_work, command):
    status, _, err = cli(*command.split())
    assert status == 2 and "it is being read" in err and is_alone_and_whole(earlier)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run resnet8 --json a --html a", "is named for two outputs"),
        ("run resnet8 --csv .", "it is a folder"),
        ("run resnet8 --waves earlier.o/w.vcd", "its folder does not exist"),
        (f"compile resnet8 -o {'long' * 99}", "name too long"),
        ("compile resnet8 -o m.twm --dump earlier.o", "cannot make folder"),
        ("tune resnet8 --db nowhere/t.db", "its folder does not exist"),
        ("synth --json nowhere/s.json", "its folder does not exist"),
        ("rtl resnet8 -o earlier.o", "cannot make folder"),
        ("rtl resnet8 -o .", "Makefile is not from an earlier export"),
    ],
)
def test_outputs_are_checked_before_the_long_work(cli, earlier, no_long_work, command, message):
    earlier.with_name("Makefile").touch()
    status, _, err = cli(*command.split())
    assert status == 2 and message in err


def test_an_export_keeps_modes_and_an_interrupted_one_keeps_the_last(tmp_path, monkeypatch):
    verilog, folder = tmp_path / "design.v", tmp_path / "export"
    verilog.write_text("module a; endmodule")
    monkeypatch.setattr(export_files, "verilog_file", lambda _: verilog)
    first = export_files.export(tw.Config(), folder)[0]
    first.chmod(0o640)
    before = {path: path.read_bytes() for path in export_files.export(tw.Config(), folder)}
    assert first.stat().st_mode & 0o777 == 0o640
    monkeypatch.setattr(export_files.shutil, "copymode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export_files.export(tw.Config.load("tiny"), folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_outputs_may_go_to_one_device(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((4, 40), np.int8))
    arguments = "--input", tmp_path / "x.npy", "--json", os.devnull, "--csv", os.devnull
    assert cli("run", SMALL, *arguments)[0] == 0


def test_a_full_disk_is_no_reason_to_delete_a_study(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "space.toml").write_text('[space]\n"dram.latency" = [8]')
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2048, limits[1]))
    try:
        status, _, err = cli("explore", SMALL, "--space", "space.toml", "--study", "study")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "run again to resume" in err and "delete" not in err
