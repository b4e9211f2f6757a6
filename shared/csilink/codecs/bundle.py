"""Model bundles: a safetensors file of weights, with its settings and a fingerprint."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from csilink.arrays import Array, Shape
from csilink.errors import ModelError
from csilink.output import write_atomically

FORMAT_VERSION = 2  # version 1 has no bitstream_version, which is then 1
SHIPPED_MODEL_DIRECTORY = Path(__file__).parent / "models"


@dataclass(frozen=True, eq=False)
class Bundle:
    """The weights of one codec family. `settings` affect coding; `provenance` does not.

    `bitstream_version` is that of the family's bitstream for which the weights were made.
    """

    family: str
    settings: Mapping[str, Any]
    tensors: Mapping[str, Array]
    provenance: Mapping[str, str]
    bitstream_version: int = 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that affects coding."""
        digest = hashlib.sha256(json.dumps([self.family, self.settings], sort_keys=True).encode())
        if self.bitstream_version > 1:  # stored fingerprints of version 1 do not cover it
            digest.update(f"bitstream {self.bitstream_version}".encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode() + tensor.tobytes())
        return digest.hexdigest()[:16]

    def get_tensor(self, name: str, shape: Shape) -> Array:
        """A checked float32 copy of one tensor."""
        tensor = self.tensors.get(name)
        if tensor is None or tensor.shape != shape or not np.isfinite(tensor).all():
            raise ModelError(f"the {self.family} model lacks a finite tensor {name} of {shape}")
        return tensor.astype(np.float32)

    def save(self, path: Path) -> None:
        """Write the bundle whole, or leave `path` as it was."""
        header = {
            "format": FORMAT_VERSION,
            "family": self.family,
            "bitstream_version": self.bitstream_version,
            "settings": self.settings,
            "provenance": self.provenance,
            "fingerprint": self.fingerprint,
        }
        tensors = {name: np.asarray(value, order="C") for name, value in self.tensors.items()}
        with write_atomically(path) as file:
            file.write(save(tensors, {"csilink": json.dumps(header)}))


def list_shipped_models(family: str) -> list[str]:
    """The names that `model=` accepts for a family."""
    return sorted(path.stem for path in (SHIPPED_MODEL_DIRECTORY / family).glob("*.safetensors"))


def find_bundle(family: str, model: str) -> Bundle:
    """Load a shipped model by name, or any model by path."""
    names = list_shipped_models(family)
    path = (
        SHIPPED_MODEL_DIRECTORY / family / f"{model}.safetensors"
        if model in names
        else Path(model).expanduser()
    )
    if not os.path.isfile(path):
        raise ModelError(
            f"model {model!r} is neither a file nor a shipped {family} model "
            f"({', '.join(names) or 'none'}); make one with "
            f"`csilink train --codec {family} --out FILE`, and add model=FILE"
        )
    bundle = read_bundle(path)
    if bundle.family != family:
        raise ModelError(f"{model} is a {bundle.family} model, not a {family} model")
    return bundle


def read_bundle(path: Path) -> Bundle:
    """Load and verify a bundle. Codecs that name the same unchanged file share one copy."""
    try:
        status = path.stat()
        return _read_cached(path.resolve(), (status.st_ino, status.st_mtime_ns, status.st_size))
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror or error}") from None
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is not a model that `csilink train` wrote ({error})") from None


@lru_cache(maxsize=32)
def _read_cached(path: Path, _file_signature: object) -> Bundle:
    with safe_open(path, "numpy") as file:
        header = json.loads((file.metadata() or {})["csilink"])
        if header["format"] > FORMAT_VERSION:
            raise ModelError(f"{path} has model format {header['format']}; upgrade csilink")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    bitstream_version = int(header["bitstream_version"]) if header["format"] > 1 else 1
    bundle = Bundle(
        header["family"], header["settings"], tensors, header["provenance"], bitstream_version
    )
    if bundle.fingerprint != header["fingerprint"]:
        raise ModelError(f"{path} is damaged: its weights do not match its fingerprint")
    return bundle
