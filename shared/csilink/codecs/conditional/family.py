"""The registry's entry for `conditional`."""

from typing import Any

from csilink.arrays import (
    DELAY_ANGLE,
    LAYER_SUBBAND_PORT,
    RX_DELAY_ANGLE,
    RX_SUBCARRIER_ANTENNA,
    SUBBAND_PORT,
    SUBCARRIER_ANTENNA,
)
from csilink.codecs.base import Codec
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.bitstream.migration import BITSTREAM_VERSION, migrate_channel_bundle
from csilink.codecs.conditional.codec import ChannelCodec
from csilink.codecs.conditional.options import ConditionalOptions
from csilink.codecs.conditional.panel.bitstream.model import is_panel_bundle
from csilink.codecs.conditional.panel.factory import build_panel_codec
from csilink.codecs.family import Family, Request
from csilink.csi.quantity import Quantity
from csilink.errors import ModelError

_DEFAULT_MODELS = {
    DELAY_ANGLE: "channels",
    SUBCARRIER_ANTENNA: "channels",
    SUBBAND_PORT: "precoders",
    LAYER_SUBBAND_PORT: "precoders",
    RX_DELAY_ANGLE: "joint",
    RX_SUBCARRIER_ANTENNA: "joint",
}


def build_codec(request: Request) -> Codec[Any]:
    """Return the codec for one antenna's channel, a joint channel or precoders."""
    if Quantity.from_axes(request.axes) is not Quantity.CHANNEL:
        return build_panel_codec(request)
    if is_panel_bundle(request.bundle):
        raise ModelError(
            "the conditional model is for precoders or joint channels; "
            "set `precoders` or `joint_rx`, or use model=channels"
        )
    return ChannelCodec(request.options, request.bundle, request.shape, request.axes)


def migrate_bundle(bundle: Bundle) -> Bundle:
    """Convert a model of bitstream version 1. The panel codec has had only one bitstream."""
    return bundle if is_panel_bundle(bundle) else migrate_channel_bundle(bundle)


FAMILY = Family(
    "tracked paths, learned prediction and entropy coding",
    build_codec,
    ConditionalOptions,
    axes=tuple(_DEFAULT_MODELS),
    models=_DEFAULT_MODELS,
    bitstream_version=BITSTREAM_VERSION,
    migrate_bundle=migrate_bundle,
    train="csilink.nn.conditional.hook:train_model",
)
