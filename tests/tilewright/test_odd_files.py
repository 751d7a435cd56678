"""Files as people name, save and damage them, and terminals as they come."""

import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

import tilewright as tw
from support.damage import damaged
from support.networks import Network
from tilewright.runtime.array_files import read_arrays, read_image

SMALL = "matmul:4x20x40"
TOPOLOGY = "Layer,M,N,K,\ncouche é层,4,8,8,\n"
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)


@pytest.fixture(autouse=True)
def in_a_folder_with_an_odd_name(tmp_path, monkeypatch):
    (tmp_path / "mes modèles").mkdir()
    monkeypatch.chdir(tmp_path / "mes modèles")


@pytest.fixture(scope="module")
def image_port():
    net = Network((1, 6, 6, 3))
    return net.build(net.input).inputs[0]


def write(name, content):
    with open(name, "wb") as file:
        file.write(content)


@pytest.mark.parametrize("name", ["réseau 1.CSV", "net.tflite", "net", "caf\udce9.csv"])
def test_a_file_is_known_by_its_content(cli, name):
    write(name, TOPOLOGY.encode())
    assert cli("compile", name, "-o", f"{name}.ONNX")[0] == 0
    write("x.PNG", saved_arrays("npy", np.ones((4, 8), np.int8)))
    outputs = "--json", "r é.json", "--html", "r é.html", "--output", "y é"
    status, out, _ = cli("run", f"{name}.ONNX", "--input", "x.PNG", *outputs)
    assert status == 0 and "couche é层" in out
    assert tw.Report.load("r é.json").macs == 4 * 8 * 8 and len(np.load("y é")) == 1


@pytest.mark.parametrize(
    "command",
    [
        "run pointer",
        f"run {SMALL} --config pointer",
        f"run {SMALL} --input pointer",
        f"run {SMALL} --quantize pointer",
        f"run {SMALL} --db pointer",
        f"explore {SMALL} --space pointer --study study",
        "report pointer",
    ],
)
def test_a_git_lfs_pointer_is_named(cli, command):
    write("pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 5\n")
    status, _, err = cli(*command.split())
    assert status == 2 and "pointer is a Git LFS pointer" in err
    with pytest.raises(tw.TilewrightError, match="Git LFS pointer"):
        tw.load("pointer")


@pytest.mark.parametrize("text", ["a = " + "[" * 5000, "clock_mhz = " + "9" * 5000])
def test_a_configuration_past_the_parsers_limits_gets_a_message(text):
    write("a.toml", text.encode())
    with pytest.raises(tw.TilewrightError, match=r"a\.toml"):
        tw.Config.load("a.toml")


def saved_arrays(kind, array=PIXELS):
    file = io.BytesIO()
    if kind == "npy":
        np.save(file, array)
    else:
        with zipfile.ZipFile(file, "w", kind) as archive:
            archive.writestr(zipfile.ZipInfo("x.npy"), saved_arrays("npy", array), kind)
    return file.getvalue()


def count_refusals(data, read):
    refused = 0
    for copy in damaged(data, 80):
        write("damaged", copy)
        try:
            read("damaged")
        except tw.TilewrightError:
            refused += 1
    return refused


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", ["npy", zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA]
)
def test_damaged_arrays_give_a_result_or_a_message(kind):
    assert count_refusals(saved_arrays(kind), read_arrays) > 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "PPM", "WEBP"])
def test_damaged_images_give_a_result_or_a_message(image_port, monkeypatch, kind):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1 << 16)
    Image.fromarray(PIXELS).save(file := io.BytesIO(), kind)
    assert count_refusals(file.getvalue(), lambda f: read_image(f, image_port, None, None)) > 0


@pytest.mark.parametrize("kind", ["png", "pgm", "tif"])
def test_a_16_bit_image_reads_as_its_8_bit_twin(image_port, kind):
    Image.fromarray(PIXELS[..., 0]).save("8.png")
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(f"16.{kind}")
    np.testing.assert_array_equal(
        *(read_image(name, image_port, None, None) for name in (f"16.{kind}", "8.png"))
    )


def test_a_10_bit_image_fills_the_range(image_port):
    write("10.pgm", b"P5 6 6 1023\n" + np.repeat([0, 1023], 18).astype(">u2").tobytes())
    expected = np.repeat([-128, 127], 18 * 3).reshape(6, 6, 3)
    np.testing.assert_array_equal(read_image("10.pgm", image_port, None, None), expected)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_an_image_with_no_known_white_is_refused(image_port, dtype):
    Image.fromarray(PIXELS[..., 0].astype(dtype)).save("a.tif")
    with pytest.raises(tw.TilewrightError, match=r"a\.tif has float, signed or 32-bit pixels"):
        read_image("a.tif", image_port, None, None)


@pytest.mark.parametrize("kind", ["tif", "png"])
@pytest.mark.parametrize("channels", [0, slice(None)], ids=["grey", "colour"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_turned_image_reads_upright(image_port, kind, channels, orientation, quarter_turns):
    pixels, exif = PIXELS[:4, :, channels], Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save("upright.png")
    Image.fromarray(np.rot90(pixels, quarter_turns)).save(f"turned.{kind}", exif=exif)
    np.testing.assert_array_equal(
        *(read_image(name, image_port, None, None) for name in (f"turned.{kind}", "upright.png"))
    )


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ("--mean nan", "mean takes finite numbers"),
        ("--std 1,inf,1", "std takes finite numbers"),
        ("--std 0", "cannot be 0"),
        ("--mean 1,2", "mean takes 1 or 3 numbers"),
    ],
)
def test_a_scaling_that_makes_no_sense_is_refused(cli, scaling, message):
    Image.fromarray(PIXELS).save("a.png")
    status, _, err = cli("run", "resnet8", "--input", "a.png", *scaling.split())
    assert status == 2 and message in err


@pytest.mark.parametrize("command", ["run", "run --per-layer", "inspect", "inspect --asm"])
def test_an_ascii_terminal_gets_a_mark_for_each_letter_that_it_lacks(cli, monkeypatch, command):
    write("net.csv", TOPOLOGY.encode())
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")
    with monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", terminal)
        assert cli(*command.split(), "net.csv")[0] == 0
    assert b"couche ??" in terminal.buffer.getvalue()


@pytest.mark.full
def test_the_c_locale_reads_and_writes_utf8_files():
    write("réseau.csv", TOPOLOGY.encode())
    strict = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "tilewright", "run", "réseau.csv", "--json=r", "--html=h"]
    done = subprocess.run(command, env=os.environ | strict, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    assert tw.Report.load("r").layers[0].name == "couche é层"


def test_a_closed_pipe_is_a_quiet_exit():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tilewright", "config"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")
