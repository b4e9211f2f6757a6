"""The codecs that a gNB serves. A UE names a model by its fingerprint, never by a path."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from csilink.arrays import Axes, Shape
from csilink.codecs.base import Codec
from csilink.codecs.bundle import find_bundle, list_shipped_models, read_bundle
from csilink.codecs.registry import find_family, load_codec
from csilink.errors import CsilinkError, ModelError, SpecError
from csilink.spec import parse_spec
from csilink.v1 import feedback_pb2 as pb
from csilink_gnb.errors import describe_exception

_MAX_CACHED_CODECS = 32


class Catalog:
    """The shipped models and those in `model_paths`. UEs with equal settings share one codec."""

    def __init__(self, model_paths: Sequence[Path]) -> None:
        bundles = map(read_bundle, model_paths)
        self._bundles = [find_family(bundle.family).upgrade_bundle(bundle) for bundle in bundles]
        self._load_cached = lru_cache(_MAX_CACHED_CODECS)(self._load_codec)

    def get_codec(self, hello: pb.Hello) -> Codec[Any]:
        """Return the codec of a handshake, or raise `CsilinkError`."""
        shape = tuple(hello.shape)
        axes = tuple(hello.axes)
        try:
            return self._load_cached(hello.codec, hello.fingerprint, shape, axes, hello.auto_rank)
        except CsilinkError:
            raise
        except Exception as error:
            cause = describe_exception(error)
            raise ModelError(
                f"the codec {hello.codec} failed to load at the gNB: {cause}"
            ) from None

    def _load_codec(
        self, spec: str, fingerprint: str, shape: Shape, axes: Axes, auto_rank: bool
    ) -> Codec[Any]:
        name, options = parse_spec(spec)
        if "model" in options:
            raise SpecError("a handshake names its model by fingerprint, so leave out model=")
        load = partial(load_codec, spec, shape, axes, auto_rank=auto_rank)
        if find_family(name).models:
            return self._load_with_model(load, name, fingerprint)
        codec = load()
        if codec.fingerprint != fingerprint:
            raise ModelError(
                f"{name} has the fingerprint {codec.fingerprint!r} at the gNB, but "
                f"{fingerprint[:64]!r} at the UE; give both the same weights"
            )
        return codec

    def _load_with_model(
        self, load: Callable[..., Codec[Any]], name: str, fingerprint: str
    ) -> Codec[Any]:
        """Try each model, since a codec that combines several has a fingerprint of its own."""
        family = find_family(name)
        bundles = [bundle for bundle in self._bundles if bundle.family == name]
        bundles += [family.upgrade_bundle(find_bundle(name, m)) for m in list_shipped_models(name)]
        for bundle in sorted(bundles, key=lambda bundle: bundle.fingerprint != fingerprint):
            try:
                codec = load(bundle=bundle)
            except CsilinkError:
                if bundle.fingerprint == fingerprint:
                    raise
                continue
            if codec.fingerprint == fingerprint:
                return codec
        available = ", ".join(bundle.fingerprint for bundle in bundles) or "none"
        raise ModelError(
            f"this gNB has no {name} model with the fingerprint {fingerprint[:32]!r} "
            f"(it has {available}); start it with --model FILE"
        )
