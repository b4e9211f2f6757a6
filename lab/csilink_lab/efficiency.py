"""The downlink's spectral efficiency with the precoders that each codec feeds back.

Each UE's channel is scaled to unit mean gain per antenna pair, so that all have the same SNR.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import SUBBAND_PORT, Array, Complex
from csilink.channels.precoders import get_channel_format
from csilink.channels.source import Source
from csilink.codecs.registry import find_family, needs_precoders
from csilink.csi.format import ReportFormat
from csilink.csi.quantity import Quantity, is_precoder
from csilink.errors import ChannelError, SpecError, format_parameter
from csilink.evaluation import Evaluation, prepare_evaluation
from csilink.parallel import map_tasks
from csilink.pipeline.config import PipelineConfig
from csilink.pipeline.observer import Observer
from csilink.spec import parse_spec
from csilink_lab.downlink import compute_sum_rate

_DEFAULT_GROUP_COUNT = 10
_DEFAULT_SLOT_COUNT = 30
_MAX_BATCH_COEFFICIENTS = 1 << 19  # of all users' channels, in one computation of the rates


class _Feedback(NamedTuple):
    """What the gNB has from one UE. Bits are summed over the UE's antennas.

    Attributes:
        precoders: (slot, layer, subband, port).
        payload_bits: (slot,).
        uci_bits: (slot,).
    """

    precoders: Complex
    payload_bits: Array
    uci_bits: Array


@dataclass
class _Totals:
    """One row's sums over UEs or groups, of means over the scored slots."""

    payload_bits: float = 0
    uci_bits: float = 0
    max_bits: int = 0
    single_user_rate: float = 0
    multi_user_rate: float = 0

    def add_totals(self, other: _Totals) -> None:
        """Count another group in."""
        self.payload_bits += other.payload_bits
        self.uci_bits += other.uci_bits
        self.max_bits = max(self.max_bits, other.max_bits)
        self.single_user_rate += other.single_user_rate
        self.multi_user_rate += other.multi_user_rate


@dataclass
class _CachedDrop(Source):
    """One drop, generated once for all codecs and for the downlink."""

    h: Complex = field(repr=False)

    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        yield self.h


@dataclass(frozen=True)
class EfficiencyStudy:
    """UEs that are served in consecutive groups. `prepare_study` makes one.

    Attributes:
        evaluations: One for each report quantity.
        row_indices: For each evaluation, the row of each of its codecs. Row 0 is perfect CSI.
        precoder_format: That of the precoders with which the gNB transmits.
        groups: The drops of each group.
    """

    evaluations: Sequence[Evaluation]
    row_indices: Sequence[Sequence[int]]
    config: PipelineConfig
    precoder_format: ReportFormat
    groups: Sequence[range]

    def run(
        self, workers: int | None = None, on_progress: Callable[[], object] = lambda: None
    ) -> list[dict[str, Any]]:
        """Return a row for perfect CSI, which has no delay or noise, and one for each codec.

        Rates are in bit/s/Hz. `on_progress` is called after each group.
        """
        labels = {0: ("perfect CSI", Quantity.PRECODER)}
        for evaluation, indices in zip(self.evaluations, self.row_indices, strict=True):
            for index, label in zip(indices, evaluation.labels, strict=True):
                labels[index] = (label, evaluation.pipeline.report_format.quantity)
        totals = [_Totals() for _ in labels]
        user_counts = []
        if not all(evaluation.is_fork_safe for evaluation in self.evaluations):
            workers = workers or 1
        for user_count, group_totals in map_tasks(self._score_group, self.groups, workers):
            if user_count:
                user_counts.append(user_count)
                for row_totals, addend in zip(totals, group_totals, strict=True):
                    row_totals.add_totals(addend)
            on_progress()
        ue_count = sum(user_counts)
        if not ue_count:
            raise ChannelError("the channels of all UEs are zero")
        settings = self._get_settings()
        return [
            {
                "codec": labels[index][0],
                "quantity": labels[index][1].value,
                "payload_bits": row.payload_bits / ue_count if index else None,
                "uci_bits": row.uci_bits / ue_count if index else None,
                "most_bits": row.max_bits if index else None,
                "single_user": row.single_user_rate / ue_count,
                "multi_user": row.multi_user_rate / len(user_counts),
                "zero_sequences": settings["count"] - ue_count,
                "settings": settings,
            }
            for index, row in enumerate(totals)
        ]

    def _get_settings(self) -> dict[str, Any]:
        sample = {"count": self.groups[-1].stop, "users": len(self.groups[0])}
        return self.evaluations[0].settings | sample | self.config.model_dump()

    def _score_group(self, drops: range) -> tuple[int, list[_Totals]]:
        """Return the number of UEs whose channel is not all zero, and each row's totals."""
        evaluation = self.evaluations[0]
        channels = []
        by_user = []
        for drop in drops:
            blocks = evaluation.pipeline.source.blocks(drop, evaluation.seed, evaluation.slot_count)
            h = np.concatenate(list(blocks))
            if h.any():
                by_user.append(self._collect_feedback(drop, h))
                channels.append(h / float(np.sqrt(np.mean(abs(h.astype(complex)) ** 2))))
        by_row = list(zip(*by_user, strict=True))
        totals = [self._count_bits(feedback) for feedback in by_row]
        if channels:
            self._add_rates(channels, by_row, totals)
        return len(channels), totals

    def _collect_feedback(self, drop: int, h: Complex) -> list[_Feedback]:
        """Run one UE's links on its (slot, rx, row, column) channel. Return each row's result."""
        no_bits = np.zeros(len(h), int)
        rows = {0: _Feedback(self._derive_precoders(h), no_bits, no_bits)}
        for evaluation, indices in zip(self.evaluations, self.row_indices, strict=True):
            pipeline = replace(evaluation.pipeline, source=_CachedDrop(h))
            per_drop = pipeline.report_format.sequences_per_drop
            sequences = range(drop * per_drop, (drop + 1) * per_drop)
            batches = replace(evaluation, pipeline=pipeline).transmit_batches(sequences)
            by_batch = [by_codec for _, by_codec in batches]
            for codec_index, row_index in enumerate(indices):
                receptions = [item for by_codec in by_batch for item in by_codec[codec_index]]
                csi = np.array([reception.reconstruction for reception in receptions])
                if not pipeline.report_format.derives_precoders:
                    csi = self._derive_precoders(csi.reshape(h.shape))
                bits = np.array([(item.bits, item.uci_bits) for item in receptions])
                bits = bits.reshape(len(h), per_drop, -1).sum(axis=1)
                rows[row_index] = _Feedback(csi.reshape(rows[0].precoders.shape), *bits.T)
        return [rows[index] for index in sorted(rows)]

    def _derive_precoders(self, h: Complex) -> Complex:
        """Convert (slot, rx, row, column) to (slot, layer, subband, port), as a UE does."""
        config = PipelineConfig(rank=self.config.rank, downlink_snr=self.config.downlink_snr)
        observer = Observer(self.precoder_format, config)
        h = h.copy()
        h[:, :, self.precoder_format.channel.null_subcarriers] = 0
        inputs = [observer.observe_slot(slot)[1][0].encoder_input for slot in h]
        precoders = np.array([encoder_input.csi for encoder_input in inputs if encoder_input])
        return precoders.reshape(len(h), self.precoder_format.layer_count, *precoders.shape[-2:])

    def _count_bits(self, by_user: Sequence[_Feedback]) -> _Totals:
        scored = slice(self.config.warmup, None)
        return _Totals(
            payload_bits=sum(float(user.payload_bits[scored].mean()) for user in by_user),
            uci_bits=sum(float(user.uci_bits[scored].mean()) for user in by_user),
            max_bits=max(int(user.payload_bits[scored].max()) for user in by_user),
        )

    def _add_rates(
        self, channels: list[Complex], by_row: Sequence[Sequence[_Feedback]], totals: list[_Totals]
    ) -> None:
        """Score the slots after the warm-up in which a report can have arrived."""
        slots = range(max(self.config.warmup, self.config.delay), len(channels[0]))
        batch_size = max(_MAX_BATCH_COEFFICIENTS // (len(channels) * channels[0][0].size), 1)
        snr = 10 ** (self.config.downlink_snr / 10)
        for start in slots[::batch_size]:
            batch = slice(start, start + batch_size)
            h = np.array([channel[batch] for channel in channels], complex)
            h = self.precoder_format.channel.group_by_subband(h)
            for by_user, row in zip(by_row, totals, strict=True):
                precoders = np.array([user.precoders[batch] for user in by_user], complex)
                row.multi_user_rate += compute_sum_rate(h, precoders, snr) / len(slots)
                for user in range(len(h)):
                    rate = compute_sum_rate(h[user, None], precoders[user, None], snr)
                    row.single_user_rate += rate / len(slots)


def prepare_study(
    specs: Sequence[str],
    source: Source,
    options: Mapping[str, Any],
    *,
    users: int,
    count: int | None = None,
    slots: int | None = None,
    seed: int = 0,
    file_options: Mapping[str, Any] | None = None,
) -> EfficiencyStudy:
    """Validate the settings and load the codecs.

    Args:
        specs: The codecs.
        source: The channels.
        options: Values for `PipelineConfig`.
        users: Number of UEs that are served at once.
        count: Maximum number of UEs, of which only whole groups are used.
        slots: Maximum number of slots per UE.
        seed: Of the channels, the noise and the losses.
        file_options: Those that `source` was opened with, for the results' settings.
    """
    if is_precoder(source.axes):
        raise ChannelError(f"{source.name} holds precoders, and spectral efficiency needs channels")
    config = PipelineConfig.from_options(options, source.interval_ms)
    precoder_format = ReportFormat(get_channel_format(source), Quantity.PRECODER, config.rank)
    count = count or source.drops or _DEFAULT_GROUP_COUNT * users
    count = min(count, source.drops or count)
    slots = source.resolve_slot_count(slots, _DEFAULT_SLOT_COUNT)
    _validate_sizes(precoder_format, config, users, count, slots)

    indices_by_quantity: dict[Quantity, list[int]] = {}
    for index, spec in enumerate(specs, 1):
        indices_by_quantity.setdefault(_select_quantity(spec, config), []).append(index)
    if config.joint_rx and Quantity.JOINT_CHANNEL not in indices_by_quantity:
        raise SpecError("`joint_rx` has no effect, because every codec reports precoders")
    evaluations = []
    for quantity, indices in indices_by_quantity.items():
        values = config.get_changed_options()
        values["precoders"] = quantity is Quantity.PRECODER
        values["joint_rx"] = quantity is Quantity.JOINT_CHANNEL
        if quantity is not Quantity.PRECODER:
            values.pop("rank", None)  # the gNB derives the layers from the channel
        if values.get("rank") != "auto":
            values.pop("downlink_snr", None)
        codecs = [specs[index - 1] for index in indices]
        evaluation = prepare_evaluation(codecs, source, slots=slots, seed=seed, **values)
        evaluations.append(replace(evaluation, options=file_options or {}))
    groups = [range(start, start + users) for start in range(0, count - users + 1, users)]
    row_indices = list(indices_by_quantity.values())
    return EfficiencyStudy(evaluations, row_indices, config, precoder_format, groups)


def _validate_sizes(
    precoder_format: ReportFormat, config: PipelineConfig, users: int, count: int, slots: int
) -> None:
    port_count = precoder_format.shape[-1]
    if users > count:
        raise ChannelError(
            f"{format_parameter('users', users)} needs as many UEs, but there are {count}"
        )
    if users * precoder_format.layer_count > port_count:
        raise ChannelError(
            f"{format_parameter('users', users)} with up to {precoder_format.layer_count} layer(s) "
            f"each needs {users * precoder_format.layer_count} antennas for zero-forcing, but "
            f"there are {port_count}"
        )
    if slots <= config.delay:
        raise ChannelError(
            f"no report arrives within {slots} slots with {format_parameter('delay', config.delay)}"
        )


def _select_quantity(spec: str, config: PipelineConfig) -> Quantity:
    """Choose precoders, which need the fewest bits, unless the spec or `joint_rx` excludes it."""
    if config.precoders or needs_precoders(spec):
        return Quantity.PRECODER
    if config.joint_rx:
        return Quantity.JOINT_CHANNEL
    name, options = parse_spec(spec)
    if SUBBAND_PORT in find_family(name).axes and "nmse" not in options:
        return Quantity.PRECODER
    return Quantity.CHANNEL
