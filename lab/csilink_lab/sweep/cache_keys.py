"""Cache keys: hashes of the content of everything that a result depends on."""

import hashlib
import json
import logging
import pickle
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, entry_points, version
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import csilink
from csilink.channels.prediction import PREDICTORS
from csilink.codecs.base import Codec
from csilink.codecs.built_in import BUILT_IN_FAMILIES
from csilink.codecs.registry import ENTRY_POINT_GROUP, find_family
from csilink.evaluation import Evaluation
from csilink.link.recovery import POLICIES
from csilink.spec import parse_spec
from csilink_lab.sweep.grid import Point
from csilink_lab.sweep.plugin_code import PluginCode, collect_plugin_code, is_readable

_LIBRARIES = ("numpy", "scipy", "numba", "llvmlite", "h5py", "protobuf", "torch", "sionna-no-rt")
_PROBE_SLOT_COUNT = 3
_logger = logging.getLogger("csilink.sweep")


def compute_digest(*values: object) -> str:
    """Hash values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _hash_files(paths: Iterable[Path]) -> list[str]:
    digests = []
    for path in sorted(paths):
        with path.open("rb") as file:
            digests.append(f"{path.name} {hashlib.file_digest(file, 'sha256').hexdigest()}")
    return digests


@cache
def hash_own_code() -> str:
    """Hash the source and the shipped models of the library, and the source of this package."""
    return compute_digest(
        *(
            _hash_files(p for p in directory.rglob("*") if p.suffix in (".py", ".safetensors"))
            for directory in (Path(csilink.__file__).parent, Path(__file__).parent)
        )
    )


@cache
def list_library_versions() -> dict[str, str | None]:
    """Return the versions of Python and of the libraries that built-in codecs and sources use."""
    versions: dict[str, str | None] = {"python": sys.implementation.cache_tag}
    for name in _LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            versions[name] = None
    return versions


class CacheKeys:
    """Computes the keys of a sweep's points.

    Attributes:
        plugin_code: The code of the plugin files, and of the sweep's installed plugins.
    """

    def __init__(self, points: Sequence[Point], plugin_module_names: Sequence[str]) -> None:
        names = {parse_spec(point.spec)[0] for point in points} - BUILT_IN_FAMILIES.keys()
        entries = [entry for entry in entry_points(group=ENTRY_POINT_GROUP) if entry.name in names]
        self.plugin_code = collect_plugin_code(
            [
                *plugin_module_names,
                *(entry.module for entry in entries),
                *(getattr(find_family(name).build, "__module__", "csilink") for name in names),
            ]
        )
        for entry in entries:
            files = entry.dist.files if entry.dist else None
            paths = [Path(file.locate()) for file in files or [] if file.suffix != ".pyc"]
            self.plugin_code.data_paths.update(filter(is_readable, paths))
        self._plugin_hash = _hash_plugin_code(self.plugin_code)
        self._codec_hashes: dict[int, str | None] = {}

    def compute_key(self, point: Point, evaluation: Evaluation) -> str | None:
        """Hash all that a point depends on but its sequences. None means that this is unknown."""
        [codec] = evaluation.codecs
        name, options = parse_spec(point.spec)
        codec_hash: str | None = codec.fingerprint
        if name not in BUILT_IN_FAMILIES:
            if id(codec) not in self._codec_hashes:
                self._codec_hashes[id(codec)] = self._hash_plugin_codec(codec, options.values())
            codec_hash = self._codec_hashes[id(codec)]
        if codec_hash is None or point.channel.content_hash is None:
            return None
        config = point.config
        stages = [POLICIES[config.recovery], PREDICTORS.get(config.predictor, Evaluation)]
        has_plugin_stage = any(not stage.__module__.startswith("csilink.") for stage in stages)
        return compute_digest(
            hash_own_code(),
            list_library_versions(),
            self._plugin_hash if has_plugin_stage else None,
            point.spec,
            codec_hash,
            point.channel.content_hash,
            config.model_dump(),
            evaluation.slot_count,
            evaluation.seed,
        )

    def _hash_plugin_codec(self, codec: Codec[Any], option_values: Iterable[str]) -> str | None:
        """Hash a plugin's code and files, and its weights wherever they were loaded from."""
        digest = hashlib.sha256()
        pickler = _ContentPickler(SimpleNamespace(write=digest.update))
        try:
            pickler.dump(_hash_files(map(Path, filter(is_readable, option_values))))
            pickler.dump(_probe_codec(codec))  # first, since it may load weights
            pickler.dump(codec)
            for name in sorted(self.plugin_code.modules.keys() & sys.modules.keys()):
                variables = vars(sys.modules[name]).items()
                pickler.dump([item for item in variables if not item[0].startswith("__")])
        except Exception as error:  # from a plugin's own code, or for an object without a pickle
            _logger.warning("%s is computed afresh: cannot hash it (%s)", codec.spec, error)
            return None
        return compute_digest(self._plugin_hash, codec.fingerprint, digest.hexdigest())


def _hash_plugin_code(code: PluginCode) -> str:
    """Hash plugins' files, and the versions of all libraries, since they may use any."""
    if not code.modules and not code.data_paths:
        return ""
    sources = {name: hashlib.sha256(s.content).hexdigest() for name, s in code.modules.items()}
    # Each package's metadata directory is named after its version, and is slow to parse.
    libraries = sorted({path.name for item in sys.path for path in Path(item).glob("*.*-info")})
    return compute_digest(sources, _hash_files(code.data_paths), libraries)


def _probe_codec(codec: Codec[Any]) -> list[bytes]:
    """Return the payloads and reconstructions of fixed input, which change with the weights."""
    rng = np.random.default_rng(0)
    state = codec.initial_state()
    outputs = []
    for _ in range(_PROBE_SLOT_COUNT):
        h = rng.normal(size=codec.shape) + 1j * rng.normal(size=codec.shape)
        payload = codec.encode(h / np.linalg.norm(h, axis=-1, keepdims=True), state).payload
        reconstruction, state = codec.decode(payload, state)
        outputs += [payload, np.asarray(reconstruction).tobytes()]
    return outputs


class _ContentPickler(pickle.Pickler):
    """Serializes objects by content for hashing, alike in every process. Nothing unpickles it."""

    def persistent_id(self, value: Any) -> object:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return f"{value.dtype} {value.shape} {hashlib.sha256(content).hexdigest()}"
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        if callable(value) and hasattr(value, "__qualname__"):  # code, which has its own hash
            return value.__qualname__
        return None
