"""The options that name a source of channels and describe its file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from csilink_lab.cli.groups import OptionGroup

if TYPE_CHECKING:
    from csilink.channels.source import Source

_SOURCE_HELP = "A file, a directory of files, or a scenario such as outdoor:speed=3,interval=40."

Channel = Annotated[str, Option(metavar="SOURCE", help=_SOURCE_HELP)]
OptionalChannel = Annotated[str | None, Option(metavar="SOURCE", help=_SOURCE_HELP)]


@dataclass(frozen=True)
class FileOptions(OptionGroup):
    """The keyword arguments of `csilink.open_source`."""

    variable: Annotated[
        str | None,
        Option(metavar="NAME", help="The file's array to read: H, ue.channel, or H_real,H_imag."),
    ] = None
    axes: Annotated[
        str | None,
        Option(
            metavar="A,B,...",
            help="That array's axes, from sequence, slot, rx, reim, subcarrier or delay, "
            "antenna or angle, and others. reim=2:angle=32:delay=32 unfolds one axis.",
        ),
    ] = None
    direction: Annotated[
        str | None,
        Option(metavar="LINK", help="downlink, or uplink if the file's receiver is the gNB."),
    ] = None
    null_subcarriers: Annotated[
        str | None,
        Option(metavar="LIST", help="The file's guard, DC and pilot bins: 0-3,32, or none."),
    ] = None
    offset: Annotated[
        float | None, Option(metavar="VALUE", help="The value that stands for zero in the file.")
    ] = None
    bandwidth: Annotated[
        float | None, Option(metavar="MHZ", help="Over which a file of paths is sampled.")
    ] = None
    subcarriers: Annotated[
        int | None, Option(metavar="N", help="At which a file of paths is sampled.")
    ] = None
    path_delays: Annotated[
        str | None, Option(metavar="NAME", help="The file's array of path delays, in seconds.")
    ] = None
    subcarrier_step: Annotated[
        int | None, Option(metavar="N", help="Keep every N-th subcarrier of the file.")
    ] = None
    subcarrier_order: Annotated[
        str | None,
        Option(metavar="ORDER", help="The file's order: ascending, or fft for DC first."),
    ] = None
    subband_size: Annotated[
        int | None, Option(metavar="N", help="The file's subcarriers per precoder subband.")
    ] = None
    slot_interval: Annotated[
        float | None, Option(metavar="MS", help="Time between the file's slots.")
    ] = None
    file_axis: Annotated[
        str | None, Option(metavar="AXIS", help="What a directory's files count: sequence or slot.")
    ] = None

    def open_source(self, channel: str) -> Source:
        """Open `channel` with these options."""
        from csilink.channels.catalog import open_source

        return open_source(channel, **self.get_given_values())
