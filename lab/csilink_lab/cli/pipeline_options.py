"""The options of the pipeline, which `eval`, `ue` and `efficiency` share.

Their defaults are `PipelineConfig`'s, which a test checks; importing it would slow `--help`.
"""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from csilink_lab.cli.groups import OptionGroup


def _make_time_option(description: str) -> object:
    return Option(metavar="TIME", help=f"{description} In slots, or a time such as 5ms.")


@dataclass(frozen=True)
class QuantityOptions(OptionGroup):
    """The options that choose the report quantity, which `train` takes too."""

    precoders: Annotated[
        bool, Option("--precoders", help="Report each subband's eigenvectors, not the channel.")
    ] = False
    rank: Annotated[
        str, Option(metavar="1..4|auto", help="Precoder layers. Above 1, it implies --precoders.")
    ] = "1"
    joint_rx: Annotated[
        bool, Option("--joint-rx", help="Code a UE's receive antennas as one tensor.")
    ] = False


@dataclass(frozen=True)
class PipelineOptions(QuantityOptions):
    """The fields of `csilink.pipeline.config.PipelineConfig`."""

    downlink_snr: Annotated[
        float, Option(metavar="DB", help="SNR before beamforming, for --rank auto and efficiency.")
    ] = 10
    snr: Annotated[float | None, Option(metavar="DB", help="SNR of the UE's estimate of H.")] = None
    predictor: Annotated[
        str, Option(metavar="none|ar", help="Predict H for the time when the report is used.")
    ] = "none"
    measurement_period: Annotated[str, _make_time_option("Between the UE's estimates.")] = "1"
    report_period: Annotated[str, _make_time_option("Between reports.")] = "1"
    delay: Annotated[str, _make_time_option("Delay of reports.")] = "0"
    ack_delay: Annotated[str, _make_time_option("Delay of acknowledgements.")] = "0"
    loss: Annotated[float, Option(metavar="P", help="Probability that a report is lost.")] = 0
    burst: Annotated[
        float | None, Option(metavar="N", help="Mean number of consecutive lost reports.")
    ] = None
    ack_loss: Annotated[
        float, Option(metavar="P", help="Probability that an acknowledgement is lost.")
    ] = 0
    recovery: Annotated[
        str, Option(metavar="POLICY", help="nack, rewind, retransmit, reset, periodic or none.")
    ] = "nack"
    period: Annotated[str, _make_time_option("Between key reports of --recovery periodic.")] = "10"
    warmup: Annotated[
        int, Option(metavar="N", help="Leave each sequence's first N slots out of the summary.")
    ] = 0
