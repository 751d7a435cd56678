"""Reading and writing the TOML form of a configuration."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from tilewright.accel.errors import TilewrightError, refuse_lfs_pointer

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys, in lower case and without stray spaces."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        key = prefix + str(name).strip().lower()
        entries = flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
        if repeated := sorted(entries.keys() & flat.keys()):
            raise TilewrightError(f"key '{repeated[0]}' is given twice")
        flat |= entries
    return flat


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The dotted keys of a TOML file that a user wrote, after checking its format version."""
    import tomllib  # Most runs read no file.

    name = os.fspath(path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise TilewrightError(f"it is over {MAX_FILE_BYTES >> 20} MiB, so not a file of keys")
        table = flatten(tomllib.loads(text))
    except OSError as error:
        raise TilewrightError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TilewrightError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        refuse_lfs_pointer(path, text.encode())
        # The line is quoted with escapes, since a pasted no-break space looks like any other.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + ascii(text.split("\n")[int(place[1]) - 1][:100]) if place else ""
        raise TilewrightError(f"{name} is not valid TOML: {error}{line}") from None
    except RecursionError:
        raise TilewrightError(f"{name} nests its tables or lists too deeply") from None
    except (TilewrightError, ValueError) as error:
        raise TilewrightError(f"{name}: {error}") from None
    version = table.pop("format_version", FORMAT_VERSION)
    if str(version).strip() != str(FORMAT_VERSION):  # Like any number here, it may be in quotes.
        raise TilewrightError(
            f"{name} has format_version {version!r} and this release reads {FORMAT_VERSION}. "
            "If a newer Tilewright wrote it, upgrade."
        )
    return table


def read_overrides(path: str | os.PathLike[str], presets: Iterable[str]) -> dict[str, Any]:
    if not os.path.exists(path):
        raise TilewrightError(
            f"configuration '{os.fspath(path)}' is neither a file nor a preset "
            f"({', '.join(presets)})"
        )
    return read_toml(path)


def to_toml(config: BaseModel) -> str:
    """A configuration as a commented file that loads back to the same values."""
    heading = (
        "# A Tilewright accelerator. Keys that you leave out take the default preset's values."
    )
    lines = [heading, f"format_version = {FORMAT_VERSION}", *_entries(config)]
    for name, section in config:
        if isinstance(section, BaseModel):
            summary = [f"# {line.strip()}" for line in (section.__doc__ or "").splitlines()]
            lines += ["", *(line for line in summary if line != "# "), f"[{name}]"]
            lines += _entries(section)
    return "\n".join(lines) + "\n"


def _entries(section: BaseModel) -> list[str]:
    fields, lines = type(section).model_fields, []
    for name, value in section.model_dump().items():
        if not isinstance(value, dict):
            text = json.dumps(value) if isinstance(value, bool | str) else repr(value)
            meaning = fields[name].description if name in fields else "a plug-in unit"
            lines.append(f"{f'{name} = {text}':<27} # {meaning}")
    return lines
