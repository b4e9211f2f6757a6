"""CsiNet and CsiNet Pro, which code each slot independently."""

from functools import partial

from pydantic import Field

from csilink.codecs.autoencoders.architecture import (
    CSINET,
    CSINET_PRO,
    Architecture,
    format_single_slot_name,
)
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.autoencoders.paper_codec import PaperCodec, PaperOptions, define_family
from csilink.codecs.family import Request


class CsiNetOptions(PaperOptions):
    """Spherical normalisation can be turned off, for the paper's ablation."""

    spherical: bool = Field(
        default=True, description="false fixes the scale to that of the training channels"
    )


class CsiNet(PaperCodec):
    """Every report is a key report."""

    def __init__(self, request: Request, architecture: Architecture) -> None:
        super().__init__(request, architecture)
        options: CsiNetOptions = request.options
        name = format_single_slot_name(options.ratio, options.spherical)
        self._key_coder = self._load_coder(name, options.ratio, options.bits)
        fixed_scale = None if options.spherical else self._get_setting("scale")
        self._configure_reports(
            ClosedLoop(fixed_scale=fixed_scale), self.delay_truncation, refresh=1
        )


BASIC = define_family(
    "the first CSI autoencoder, on each slot alone",
    partial(CsiNet, architecture=CSINET),
    CsiNetOptions,
    "csilink.nn.paper.csinet:train_csinet",
)
PRO = define_family(
    "MarkovNet's autoencoder, on each slot alone",
    partial(CsiNet, architecture=CSINET_PRO),
    CsiNetOptions,
    "csilink.nn.paper.csinet:train_csinet_pro",
)
