"""Finding codecs by name: built in, installed by other packages, or registered at run time."""

import math
import re
from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from csilink.arrays import DELAY_ANGLE, LAYER_SUBBAND_PORT, SUBBAND_PORT, Axes, describe_shape
from csilink.codecs.base import MAX_COEFFICIENTS, Codec
from csilink.codecs.built_in import BUILT_IN_FAMILIES
from csilink.codecs.bundle import Bundle, find_bundle
from csilink.codecs.family import Family, Request
from csilink.codecs.layered import LayerwiseCodec
from csilink.csi.quantity import MAX_RANK, Quantity, is_precoder
from csilink.errors import ShapeError, SpecError
from csilink.spec import format_spec, parse_spec

ENTRY_POINT_GROUP = "csilink.codecs"
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_registered_families: dict[str, Family] = {}


@cache
def _find_entry_points() -> dict[str, EntryPoint]:
    found = {
        name: EntryPoint(name, value, ENTRY_POINT_GROUP)
        for name, value in BUILT_IN_FAMILIES.items()
    }
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, entry)
    return found


def register_codec(name: str, family: Family) -> None:
    """Make `family` available in this process as the codec `name`.

    It replaces an earlier registration or an installed plugin of that name, but no built-in codec.
    """
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        raise SpecError(
            f"the codec name {name!r} must be 1 to 64 letters, digits, dots, dashes or underscores"
        )
    if name in BUILT_IN_FAMILIES:
        raise SpecError(f"{name} is a built-in codec; register yours under another name")
    if not isinstance(family, Family):
        raise SpecError(f"the codec {name} must be a csilink.Family, not {type(family).__name__}")
    _registered_families[name] = family


def list_codec_names() -> list[str]:
    """Return the names of all available codecs."""
    return list(_find_entry_points() | _registered_families)


def find_family(name: str) -> Family:
    """Import one family. The others stay unloaded."""
    if name in _registered_families:
        return _registered_families[name]
    entry = _find_entry_points().get(name)
    if entry is None:
        raise SpecError(
            f"there is no codec {name!r}; choose from {', '.join(list_codec_names())}, "
            "or name its file with `plugin`"
        )
    try:
        family = entry.load()
    except Exception as error:
        raise SpecError(f"the codec {name} failed to load from {entry.value}: {error!r}") from error
    if not isinstance(family, Family):
        raise SpecError(f"the entry point {entry.value} must name a csilink.Family")
    return family


def needs_precoders(spec: str) -> bool:
    """Return whether a codec takes only precoders, so that channels must be converted."""
    name, values = parse_spec(spec)
    family = find_family(name)
    if all(map(is_precoder, family.axes)):
        return True
    if family.models:
        values.pop("model", None)
    return family.options.read(name, values).implies_precoders()


def load_codec(
    spec: str,
    shape: Sequence[int] = (32, 32),
    axes: Sequence[str] = DELAY_ANGLE,
    *,
    bundle: Bundle | None = None,
    auto_rank: bool = False,
) -> Codec[Any]:
    """Build a codec.

    Args:
        spec: `NAME[:key=value,...]`.
        shape: Shape of the matrix or tensor to code.
        axes: Names of its axes. A rank-1 precoder codec codes (layer, subband, port) by layer.
        bundle: A loaded model, instead of the option `model=`.
        auto_rank: Whether each report carries its rank, which is at most `shape[0]`.
    """
    name, values = parse_spec(spec)
    family = find_family(name)
    shape = tuple(map(int, shape))
    axes = tuple(axes)
    is_layerwise = axes == LAYER_SUBBAND_PORT and axes not in family.axes
    if (SUBBAND_PORT if is_layerwise else axes) not in family.axes:
        raise ShapeError(_describe_axes_mismatch(name, family, axes))
    if len(shape) != len(axes) or min(shape) < 1 or math.prod(shape) > MAX_COEFFICIENTS:
        raise ShapeError(
            f"the shape {describe_shape(shape)} must give one positive size for each of "
            f"{' x '.join(axes)}, with at most {MAX_COEFFICIENTS:,} coefficients in all"
        )
    if axes == LAYER_SUBBAND_PORT and shape[0] > min(MAX_RANK, shape[2]):
        raise ShapeError(f"a rank of {shape[0]} exceeds {MAX_RANK}, or the {shape[2]} ports")
    if auto_rank and axes != LAYER_SUBBAND_PORT:
        raise ShapeError(f"auto_rank needs the axes {' x '.join(LAYER_SUBBAND_PORT)}")
    if is_layerwise:
        layer_codec = load_codec(spec, shape[1:], SUBBAND_PORT, bundle=bundle)
        return LayerwiseCodec(layer_codec, shape[0], auto_rank)
    model = values.pop("model", family.models[axes]) if family.models else ""
    options = family.options.read(name, values).for_axes(axes)
    if family.models:
        bundle = family.upgrade_bundle(bundle or find_bundle(name, model))
    codec = family.build(Request(options, shape, axes, bundle, auto_rank))
    codec.auto_rank = auto_rank
    codec.spec = format_spec(name, options.model_dump(exclude_none=True))
    if bundle and not codec.fingerprint:  # a codec with several models sets its own
        codec.fingerprint = bundle.fingerprint
    return codec


def _describe_axes_mismatch(name: str, family: Family, axes: Axes) -> str:
    supported = " or ".join(" x ".join(names) for names in family.axes)
    message = f"{name} codes {supported}, not {' x '.join(axes)}"
    if all(map(is_precoder, family.axes)):
        return f"{message}; set `precoders`"
    if is_precoder(axes):
        return f"{message}; `precoders`, `rank` or a precoder codec makes all of a run precoders"
    if axes and Quantity.from_axes(axes) is Quantity.JOINT_CHANNEL:
        return f"{message}; leave out `joint_rx`"
    return message
