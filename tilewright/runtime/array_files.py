"""Reading inputs from .npy, .npz and image files, and writing outputs."""

import math
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Port
from tilewright.files import PathLike, atomic_writer, read_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_EXPANDED_BYTES = 4 << 30
"""The most that an .npz file may unpack to."""

_HEAD_BYTES = 64
# Pillow hands some of its other formats to outside programs.
_IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_TIFF_UNSIGNED = 1


def is_array_file(path: PathLike) -> bool:
    return read_bytes(path, _HEAD_BYTES).startswith((b"\x93NUMPY", b"PK"))


def read_arrays(path: PathLike) -> NDArray[Any] | dict[str, NDArray[Any]]:
    name = os.fspath(path)
    if not is_array_file(path):
        raise TilewrightError(f"{name} is not a .npy or .npz file")
    try:
        # Mapping checks the header's shape against the file's size before anything is allocated.
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.array(loaded)
        with loaded:
            if sum(member.file_size for member in loaded.zip.infolist()) <= MAX_EXPANDED_BYTES:
                return {key: loaded[key] for key in loaded.files}
    except Exception as error:  # Damage surfaces from a tokenizer, a parser and four decompressors.
        raise TilewrightError(f"{name} is damaged, or holds no plain arrays: {error}") from None
    raise TilewrightError(
        f"{name} unpacks to over {MAX_EXPANDED_BYTES >> 30} GiB, which is the limit; split it"
    )


def write_arrays(path: PathLike, arrays: Mapping[str, NDArray[Any]]) -> None:
    # Not `np.savez`, whose own parameters would clash with an output called "file".
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_image(
    path: PathLike, port: Port, mean: Sequence[float] | None, std: Sequence[float] | None
) -> NDArray[Any]:
    """An image, resized to an input, as `(pixel - mean) / std` with pixels from 0 to 255.

    With neither, a float input gets 0 to 1 and an 8-bit input its whole range.
    """
    from PIL import Image

    name, shape = os.fspath(path), port.value.shape
    channels_last = len(shape) == 4 and shape[3] in (1, 3)
    if len(shape) != 4 or not (channels_last or shape[1] in (1, 3)):
        raise TilewrightError(
            f"{name} is not a .npy or .npz file, and input '{port.name}' {list(shape)} is no image"
        )
    height, width, channels = shape[1:] if channels_last else (*shape[2:], shape[1])
    _check_scaling(mean, std, channels)
    upright = _decoded(path, "RGB" if channels == 3 else "L")
    resized = upright.resize((width, height), Image.Resampling.BILINEAR)
    pixels: NDArray[Any] = np.asarray(resized, np.float32).reshape(height, width, channels)
    if mean or std:
        pixels = (pixels - np.array(mean or 0.0)) / np.array(std or 1.0)
    elif port.value.dtype in ("int8", "uint8"):
        pixels = (pixels + np.iinfo(port.value.dtype).min).astype(port.value.dtype)
    else:
        pixels = pixels / 255
    return np.asarray(pixels if channels_last else pixels.transpose(2, 0, 1))


def _check_scaling(
    mean: Sequence[float] | None, std: Sequence[float] | None, channels: int
) -> None:
    for what, values in (("mean", mean), ("std", std)):
        if values and len(values) not in (1, channels):
            raise TilewrightError(f"{what} takes 1 or {channels} numbers, not {len(values)}")
        if not all(map(math.isfinite, values or ())):
            raise TilewrightError(f"{what} takes finite numbers, not {list(values or ())}")
    if 0 in (std or ()):
        raise TilewrightError("std divides the pixels, so it cannot be 0")


def _decoded(path: PathLike, mode: str) -> "Image":
    """The image, upright and with 8 bits a channel."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    name = os.fspath(path)
    try:
        # Given a name in place of a file, Pillow maps a turned TIFF with its sides swapped.
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(file, formats=_IMAGE_FORMATS)
            bits, upright = _pixel_bits(image), ImageOps.exif_transpose(image)
            if bits and bits > 8:  # Converting would clip these pixels to 255.
                upright = Image.fromarray((np.asarray(upright) >> (bits - 8)).astype(np.uint8))
            converted = upright.convert(mode)
    except Exception as error:  # Each of Pillow's decoders has exceptions of its own.
        cause = "" if isinstance(error, UnidentifiedImageError) else f": {error}"
        raise TilewrightError(f"{name} is not a .npy, .npz or image file{cause}") from None
    if bits is None:
        raise TilewrightError(
            f"{name} has float, signed or 32-bit pixels, so which value is white is unknown. "
            "Save it with 8 or 16 unsigned bits, or give its values as a .npy file."
        )
    return converted


def _pixel_bits(image: "Image") -> int | None:
    """How many bits white fills, where the file says so."""
    from PIL.ExifTags import Base as Tag

    tags = getattr(image, "tag_v2", {})
    if any(kind != _TIFF_UNSIGNED for kind in tags.get(Tag.SampleFormat, ())):
        return None
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return int(tags.get(Tag.BitsPerSample, (16,))[0])
    return None if image.mode in ("I", "F") else 8
