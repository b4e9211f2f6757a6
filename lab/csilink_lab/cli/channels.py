"""The commands that convert and describe channels."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from csilink_lab.cli import options as o
from csilink_lab.cli.source_options import Channel, FileOptions, OptionalChannel

# `--seed` ends below 2**32, and `train` adds 2**32 to it.
_UNSHARED_SEED = 2**33
_DEFAULT_DROP_COUNT = 100
_DEFAULT_SLOT_COUNT = 10
_PICTURE_SUFFIXES = (".png", ".pdf", ".svg")


def generate(
    out: Annotated[Path, Option(metavar="FILE", help="The .npz file to write.")],
    channel: Channel = "outdoor",
    file_options: FileOptions = FileOptions(),
    precoders: Annotated[
        bool, Option("--precoders", help="Save each subband's eigenvectors, not the channel.")
    ] = False,
    rank: Annotated[
        int | None,
        Option(min=1, max=4, metavar="1..4", help="Precoder layers. It implies --precoders."),
    ] = None,
    count: Annotated[
        int | None,
        Option(
            min=1, max=1_000_000, metavar="N", help="Number of UEs, each with all its antennas."
        ),
    ] = None,
    slots: o.Slots = None,
    seed: Annotated[
        int | None,
        Option(
            min=0,
            max=2**32 - 1,
            metavar="N",
            help="Save the channels that eval draws with this seed. By default, they are "
            "channels that no other command draws.",
        ),
    ] = None,
    force: o.Force = False,
) -> None:
    """Save channels as a native .npz.

    By default it takes a whole file, or 100 generated UEs for 10 slots.
    """
    from csilink.channels.files.native import write_channels
    from csilink.channels.precoders import as_precoders
    from csilink.csi.quantity import is_precoder
    from csilink.errors import ChannelError
    from csilink.output import check_output
    from csilink_lab.console import create_progress_bar, describe_size

    check_output(out, ".npz", force)
    source = file_options.open_source(channel)
    if rank or (precoders and not is_precoder(source.axes)):
        source = as_precoders(source, rank or 1)
    drop_count = count or source.drops or _DEFAULT_DROP_COUNT
    if source.drops and drop_count > source.drops:
        raise ChannelError(f"{source.name} holds {source.drops} UEs, not {count}; lower `count`")
    slot_count = source.resolve_slot_count(slots, _DEFAULT_SLOT_COUNT)
    with create_progress_bar(transient=True) as progress:
        drops = progress.track(range(drop_count))
        drop_seed = _UNSHARED_SEED if seed is None else seed
        write_channels(out, source, drops, drop_count, slot_count, drop_seed)
    summary = f"wrote {out}: {describe_size(drop_count * source.rx_antenna_count, slot_count)}"
    if source.rx_antenna_count > 1:
        summary += f", {source.rx_antenna_count} for each UE"
    if seed is None and source.drops is None:
        summary += "; no other command draws these channels, and --seed N would give eval's"
    print(summary)


def inspect(
    source: Annotated[str | None, typer.Argument(help="The same as --channel.")] = None,
    channel: OptionalChannel = None,
    file_options: FileOptions = FileOptions(),
    seed: o.Seed = 0,
    picture: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw it into this .png, .pdf or .svg.")
    ] = None,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Describe a source of channels, and print the command that reads it.

    It gives layout, scale, sparsity and correlation in time. For a file, it adds offset, null
    subcarriers, all-zero users, noise floor, delay axis, link direction and port order.
    """
    from csilink.errors import SpecError
    from csilink.output import check_output
    from csilink_lab.inspection.diagnosis import diagnose_source, open_with_advice
    from csilink_lab.inspection.report import format_report
    from csilink_lab.inspection.sample import Sample

    channel = source or channel
    if not channel:
        raise SpecError("name the source to inspect, as in: csilink inspect outdoor")
    if picture:
        if picture.suffix.lower() not in _PICTURE_SUFFIXES:
            raise SpecError(f"{picture} must end in one of {', '.join(_PICTURE_SUFFIXES)}")
        check_output(picture, picture.suffix.lower(), force, "picture")
    opened = open_with_advice(channel, file_options.get_given_values())
    sample = Sample(opened.source, seed)
    report = sample.compute_statistics() | diagnose_source(channel, opened, sample)
    if picture:
        from csilink_lab.inspection.picture import plot_sample

        plot_sample(sample, picture)
    print(json.dumps(report, indent=2) if as_json else format_report(report, sample))
