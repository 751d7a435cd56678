"""A model in Hugging Face's layout, from a folder or the hub.

Only JSON and safetensors files are read, so no code from a repository runs and no pickle is opened.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  (It gives NumPy bfloat16.)
import numpy as np
import safetensors
from huggingface_hub import errors as hub_errors
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tilewright.accel.errors import TilewrightError, refuse_lfs_pointer
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.language.architectures import ARCHITECTURES
from tilewright.compiler.language.decoder import Weight
from tilewright.compiler.language.settings import Settings
from tilewright.files import PathLike, read_bytes

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PREFIXES = ("", "model.", "transformer.")
_FLOAT_TYPES = ("F16", "BF16", "F32", "F64")
_HEAD_BYTES = 1024


class Checkpoint:
    def __init__(self, model: PathLike) -> None:
        self.name = os.fspath(model)
        # Weights are read on first use, when the working folder may be another.
        self._folder = Path(model).absolute() if os.path.isdir(model) else None
        if not self._folder and (not isinstance(model, str) or os.path.exists(model)):
            raise TilewrightError(f"{self.name} is not a folder; name the one that has config.json")
        keys = self._json("config.json")
        if not isinstance(kind := keys.get("model_type"), str) or kind not in ARCHITECTURES:
            raise TilewrightError(
                f"{self.name} has the architecture {kind!r}; the architectures are "
                f"{', '.join(ARCHITECTURES)}"
            )
        try:
            self.settings = Settings.parse(keys)
        except TilewrightError as error:
            raise TilewrightError(f"{self.name}: config.json: {error}") from None
        self.tokenizer = self._tokenizer()
        self._files = self._weight_files()

    @property
    def end_tokens(self) -> set[int]:
        ends = [self.settings.eos_token_id]
        if self._find("generation_config.json"):
            ends.append(self._json("generation_config.json").get("eos_token_id"))
        listed = (each if isinstance(each, list) else [each] for each in ends)
        return {token for tokens in listed for token in tokens if isinstance(token, int)}

    def digest(self) -> str:
        """Of all that the results depend on."""
        digests = [self.settings.model_dump_json()]
        for path in sorted(set(self._files.values())):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return " ".join(digests)

    def read(self, value: Value) -> NDArray[np.float32]:
        """A weight of a decoder's graph."""
        name, transposed, part, count = Weight.of(value)
        key = next((prefix + name for prefix in _PREFIXES if prefix + name in self._files), None)
        if key is None:
            raise TilewrightError(f"{self.name} has no tensor '{name}', which config.json implies")
        # The file is mapped, so its pages would count as memory for as long as it stayed open.
        with safetensors.safe_open(self._files[key], "numpy") as file:
            if (dtype := file.get_slice(key).get_dtype()) not in _FLOAT_TYPES:
                raise TilewrightError(f"{self.name}: '{key}' is {dtype}; give the float model")
            tensor = file.get_tensor(key).T if transposed else file.get_tensor(key)
        if tensor.shape != (value.shape[0] * count, *value.shape[1:]):
            raise TilewrightError(
                f"{self.name}: '{key}' has the shape {list(tensor.shape)}, which does not suit the "
                "sizes in config.json"
            )
        weights = np.array(np.split(tensor, count)[part], np.float32, order="C")
        if not np.isfinite(weights.sum(dtype=np.float64)):
            raise TilewrightError(f"{self.name}: '{key}' has values that are not finite")
        return weights

    def _tokenizer(self) -> Tokenizer:
        path = self._require("tokenizer.json")
        try:
            tokenizer: Tokenizer = Tokenizer.from_str(read_bytes(path).decode("utf-8-sig"))
        except Exception as error:  # The library raises nothing more particular.
            raise TilewrightError(f"{path} is damaged: {error}") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def _weight_files(self) -> dict[str, Path]:
        """By the name of each tensor."""
        names = [_WEIGHTS]
        if not self._find(_WEIGHTS):
            if not self._find(_INDEX):
                raise TilewrightError(
                    f"{self.name} has no {_WEIGHTS}. Weights in a pickle, such as "
                    "pytorch_model.bin, are never opened; save them with save_pretrained"
                )
            shards = self._json(_INDEX).get("weight_map")
            names = (
                sorted({str(name) for name in shards.values()}) if isinstance(shards, dict) else []
            )
        files: dict[str, Path] = {}
        for path in (self._require(Path(name).name) for name in names):
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    files |= dict.fromkeys(file.keys(), path)
            except (safetensors.SafetensorError, OSError) as error:
                raise TilewrightError(f"{path} is damaged ({error}); download it again") from None
        return files

    def _json(self, name: str) -> dict[str, Any]:
        path = self._require(name)
        try:
            keys = json.loads(read_bytes(path))
        except (ValueError, RecursionError) as error:
            raise TilewrightError(f"{path} is not JSON: {error}") from None
        if not isinstance(keys, dict):
            raise TilewrightError(f"{path} is not a JSON object")
        return keys

    def _require(self, name: str) -> Path:
        if (path := self._find(name)) is None:
            raise TilewrightError(f"{self.name} has no {name}")
        refuse_lfs_pointer(path, read_bytes(path, _HEAD_BYTES))
        return path

    def _find(self, name: str) -> Path | None:
        if self._folder:
            return path if os.path.isfile(path := self._folder / name) else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, name))
        except hub_errors.LocalEntryNotFoundError:
            if name == "generation_config.json":  # It may be left out, so offline it is not missed.
                return None
            cause = "the hub cannot be reached or will not serve it, and it is not in the cache"
        except hub_errors.EntryNotFoundError:
            return None
        except hub_errors.GatedRepoError:
            cause = "it is gated: accept its terms on the hub, and set HF_TOKEN"
        except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
            cause = "the hub has no such model"
        except Exception as error:  # The hub's client lets those of its HTTP library through.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise TilewrightError(
            f"{self.name} is not a folder, and its {name} cannot be downloaded: {cause}. Check the "
            "name and the network, or give a folder that holds the model."
        )
