"""MarkovNet: a key report, then codewords of V = H(t) - gamma * (the previous reconstruction)."""

from functools import partial

from pydantic import Field

from csilink.codecs.autoencoders.architecture import (
    CSINET_PRO,
    CSINET_PRO_CNN,
    SEQUENCE_LENGTH,
    Architecture,
    format_delta_name,
)
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.autoencoders.paper_codec import PaperCodec, PaperOptions, Ratio, define_family
from csilink.codecs.family import Request


class MarkovNetOptions(PaperOptions):
    """The ratio is that of the delta reports."""

    ratio: Ratio = 16
    refresh: int = Field(
        default=SEQUENCE_LENGTH, ge=0, description="slots between key reports, or 0 for never"
    )


class MarkovNet(PaperCodec):
    """The UE runs the gNB's decoder too, so it subtracts exactly the gNB's prediction."""

    is_differential = True

    def __init__(self, request: Request, architecture: Architecture) -> None:
        super().__init__(request, architecture)
        options: MarkovNetOptions = request.options
        closed_loop = ClosedLoop(self._get_setting("gamma"))
        self._configure_reports(closed_loop, self.delay_truncation, options.refresh)
        self._key_coder = self._load_key_coder()
        if not self.is_stateless:
            first, *rest = (
                format_delta_name(options.ratio, age) for age in range(1, SEQUENCE_LENGTH)
            )
            self._later_coders = [
                self._load_coder(name, options.ratio, options.bits)
                for name in (first, *filter(self._has_network, rest))
            ]


DENSE = define_family(
    "the paper's differential autoencoder",
    partial(MarkovNet, architecture=CSINET_PRO),
    MarkovNetOptions,
    "csilink.nn.paper.markovnet:train_markovnet",
)
CNN = define_family(
    "MarkovNet with convolutions for its linear layers",
    partial(MarkovNet, architecture=CSINET_PRO_CNN),
    MarkovNetOptions,
    "csilink.nn.paper.markovnet:train_markovnet_cnn",
)
