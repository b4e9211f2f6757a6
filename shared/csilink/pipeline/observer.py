"""The UE's stages before its session: estimation, prediction and the report quantity."""

from collections.abc import Collection

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channels.estimation import Estimate, Estimator
from csilink.channels.prediction import PREDICTORS, Prediction
from csilink.codecs.base import EncoderContext
from csilink.csi.format import ReportFormat
from csilink.csi.precoding import Precoders, estimate_precoder_noise, select_rank
from csilink.link.ue_session import EncoderInput, Observation
from csilink.pipeline.config import PipelineConfig


class Observer:
    """Turns one drop's channel, slot by slot, into an observation for each of its sequences.

    Args:
        interval_counts: The `interval_count` of each codec that is to be served.
        seed, drop: Select the estimation noise.
    """

    def __init__(
        self,
        report_format: ReportFormat,
        config: PipelineConfig,
        interval_counts: Collection[int] = (1,),
        seed: int = 0,
        drop: int = 0,
    ) -> None:
        channel = report_format.channel
        self._format = report_format
        self._config = config
        self._interval_counts = set(interval_counts)
        self._estimator = Estimator(config.snr, channel.null_subcarriers, seed, drop)
        make_predictor = PREDICTORS.get(config.predictor)
        self._predictor = make_predictor and make_predictor(channel.axes, channel.null_subcarriers)
        self._estimate = Estimate(np.zeros(0, complex), 0.0)
        self._slot = 0

    def observe_slot(self, h: Complex) -> dict[int, list[Observation]]:
        """Take the next slot's noise-free (rx, *shape).

        Returns, for each interval count, the observation of each of the drop's sequences.
        """
        slot = self._slot
        config = self._config
        ground_truth = self._format.convert_channels(h)
        if slot % config.measurement_period == 0:
            self._estimate = self._estimator.estimate_channel(h)
            if self._predictor:
                self._predictor.add_estimate(*self._estimate)
        self._slot += 1
        if slot % config.report_period:
            idle = [Observation(slot, csi, None) for csi in ground_truth]
            return dict.fromkeys(self._interval_counts, idle)
        if self._estimate.h is h and not self._predictor and config.rank != "auto":
            context = EncoderContext(null_subcarriers=self._format.null_subcarriers)
            exact = [Observation(slot, csi, EncoderInput(csi, context)) for csi in ground_truth]
            return dict.fromkeys(self._interval_counts, exact)
        prediction = self._predict_period(slot)
        observations = {}
        for interval_count in self._interval_counts:
            inputs = self._make_inputs(prediction, interval_count)
            pairs = zip(ground_truth, inputs, strict=True)
            observations[interval_count] = [Observation(slot, *pair) for pair in pairs]
        return observations

    def _predict_period(self, slot: int) -> Prediction:
        """Predict H for each slot in which this report is in use, or hold the latest estimate."""
        config = self._config
        if not self._predictor:
            return Prediction(self._estimate.h[None], self._estimate.noise_variance)
        first_offset = slot % config.measurement_period + config.delay
        offsets = range(first_offset, first_offset + config.report_period)
        return self._predictor.predict([offset / config.measurement_period for offset in offsets])

    def _make_inputs(self, prediction: Prediction, interval_count: int) -> list[EncoderInput]:
        """Return each sequence's input, with the best constant CSI for each interval."""
        report_format = self._format
        interval_count = min(interval_count, len(prediction.h))
        intervals = prediction.h.reshape(interval_count, -1, *prediction.h.shape[1:])
        noise_variance: float | Array = prediction.noise_variance
        if report_format.derives_precoders:
            csi, noise_variance = self._compute_precoders(intervals, prediction.noise_variance)
        else:
            csi = report_format.convert_channels(intervals.mean(axis=1))
            if self._predictor:
                noise_variance = 0.0  # what the predictor leaves lies in the signal's own bins
        null_subcarriers = report_format.null_subcarriers
        return [
            EncoderInput(
                first, EncoderContext(noise_variance, None, null_subcarriers, tuple(later))
            )
            for first, *later in csi.swapaxes(0, 1)
        ]

    def _compute_precoders(
        self, intervals: Complex, noise_variance: float
    ) -> tuple[Complex, float | Array]:
        """From (interval, slot, rx, row, column), compute (interval, 1, *shape) and its noise."""
        report_format = self._format
        channel = report_format.channel
        interval_count, slot_count = intervals.shape[:2]
        # An interval's slots count as further receive antennas, which sums their covariances.
        stacked = intervals.reshape(interval_count, -1, *channel.shape)
        vectors, eigenvalues = report_format.compute_precoders(stacked)
        eigenvalues = eigenvalues / slot_count
        subcarrier_counts = np.array([len(subband) for subband in channel.subbands])
        if report_format.rank == "auto":
            rank = select_rank(
                eigenvalues.mean(axis=0) / subcarrier_counts,
                10 ** (self._config.downlink_snr / 10),
                float(np.mean(abs(intervals.astype(complex)) ** 2)),
            )
            vectors[:, rank:] = 0
        csi = vectors.reshape(interval_count, 1, *report_format.shape)
        if not noise_variance:
            return csi, 0.0
        row_counts = subcarrier_counts * channel.rx_antenna_count
        first = Precoders(vectors[0], eigenvalues[0])
        variances = estimate_precoder_noise(first, noise_variance, row_counts)
        return csi, variances.reshape(*report_format.shape[:-1], 1)
