"""Building the codec for precoders or a joint channel from a `conditional` spec."""

import hashlib
from typing import Any

from csilink.codecs.base import Codec
from csilink.codecs.bundle import Bundle, find_bundle
from csilink.codecs.conditional.panel.bitstream.model import is_panel_bundle, read_panel_model
from csilink.codecs.conditional.panel.codec import JointCodec, PrecoderCodec, Target
from csilink.codecs.conditional.panel.switching import MAX_JOINT_ANTENNA_COUNT, SwitchingCodec
from csilink.codecs.family import Request
from csilink.codecs.registry import load_codec
from csilink.csi.panel import Panel
from csilink.csi.quantity import is_precoder
from csilink.errors import SpecError

BUDGET_DISTORTION = 1e-6  # below it, a budget is not used up


def _get_min_budget(request: Request) -> int:
    """Return the smallest budget that a report with one birth fits in."""
    outer_count = (1, *request.shape)[-3]
    is_stateless = request.options.refresh == 1
    if is_precoder(request.axes):
        return 16 * outer_count if is_stateless else 24 + 4 * outer_count
    if outer_count > MAX_JOINT_ANTENNA_COUNT:
        return 40 * outer_count
    return 56 + 8 * outer_count if is_stateless else 40 + 4 * outer_count


def build_panel_codec(request: Request) -> Codec[Any]:
    """Return the codec for the request's axes.

    A model of single channel matrices has no weights for a panel. Precoders then use the shipped
    model, and so does a joint channel, whose separate antennas use the given one.
    """
    options = request.options
    bundle: Bundle = request.bundle
    panel_bundle = bundle
    if not is_panel_bundle(bundle):
        name = "precoders" if is_precoder(request.axes) else "joint"
        panel_bundle = find_bundle(bundle.family, name)
    model = read_panel_model(panel_bundle)
    distortion = BUDGET_DISTORTION
    if not options.budget:
        distortion = 1 - options.sgcs if options.sgcs else 10 ** (options.nmse / 10)
    min_bits = _get_min_budget(request)
    if options.budget and options.budget < min_bits:
        raise SpecError(
            f"conditional: budget={options.budget} cannot hold one path of "
            f"{request.shape[0]} {'layers' if is_precoder(request.axes) else 'receive antennas'}"
            f"{' in each key report' if options.refresh == 1 else ''}; use at least {min_bits}"
        )
    target = Target(distortion, options.budget, options.refresh or 0)
    codec: Codec[Any]
    if is_precoder(request.axes):
        panel = Panel.parse(options.panel)
        codec = PrecoderCodec(request.shape, request.axes, model, target, panel, request.auto_rank)
        codec.fingerprint = panel_bundle.fingerprint
        return codec
    goal = f"budget={options.budget}" if options.budget else f"nmse={options.nmse}"
    antenna_codec = load_codec(
        f"conditional:{goal}",
        request.shape[1:],
        request.axes[1:],
        bundle=None if is_panel_bundle(bundle) else bundle,
    )
    codec = SwitchingCodec(JointCodec(request.shape, request.axes, model, target), antenna_codec)
    fingerprints = panel_bundle.fingerprint + antenna_codec.fingerprint
    codec.fingerprint = hashlib.sha256(fingerprints.encode()).hexdigest()[: len(bundle.fingerprint)]
    return codec
