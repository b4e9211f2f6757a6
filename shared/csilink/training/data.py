"""Opening a source as the splits of a report quantity."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from csilink.channels.catalog import open_source
from csilink.channels.files.options import FileOptions
from csilink.channels.precoders import ReportSource, get_channel_format
from csilink.errors import SpecError
from csilink.evaluation import ChannelLike
from csilink.pipeline.builder import CodecLike, resolve_report_format
from csilink.pipeline.config import PipelineConfig
from csilink.training.splits import Splits, split_source

_QUANTITY_OPTIONS = ("precoders", "rank", "joint_rx")


class TrainingData(NamedTuple):
    """A source, split for training.

    Attributes:
        splits: The report quantity.
        channel_splits: The same drops as H, with every receive antenna.
        quantity_options: The options of `csilink.evaluate` that choose the same quantity.
    """

    splits: Splits
    channel_splits: Splits
    quantity_options: dict[str, Any]


def open_training_data(
    channel: ChannelLike,
    options: Mapping[str, Any],
    count: int | None = None,
    codecs: Sequence[CodecLike] = (),
) -> TrainingData:
    """Open and split `channel`.

    Args:
        channel: A scenario, a path, a `Source`, or an array.
        options: Those of `csilink.open_source`, and `precoders`, `rank` and `joint_rx`.
        count: Number of sequences that will be read. More than a file holds is refused.
        codecs: Any of them that needs precoders selects that quantity.
    """
    known = [*_QUANTITY_OPTIONS, *FileOptions.model_fields]
    if unknown := options.keys() - known:
        raise SpecError(f"there is no option {min(unknown)!r}; see docs/training.md")
    file_options = {name: options[name] for name in options.keys() - _QUANTITY_OPTIONS}
    quantity_options = {name: options[name] for name in _QUANTITY_OPTIONS if name in options}
    source = open_source(channel, **file_options)
    config = PipelineConfig.from_options(quantity_options)
    report_format = resolve_report_format(get_channel_format(source), config, codecs)
    ReportSource(source, report_format).resolve_sequence_count(count, 1)
    channel_splits = split_source(source)
    splits = Splits(*(ReportSource(split, report_format) for split in channel_splits))
    return TrainingData(splits, channel_splits, quantity_options)
