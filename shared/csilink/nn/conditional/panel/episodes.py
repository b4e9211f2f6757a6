"""Episodes: a drop under a random target, rank, report period, noise and losses."""

import math
from typing import NamedTuple

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.conditional.panel.bitstream.model import PanelModel
from csilink.codecs.conditional.panel.codec import JointCodec, PanelCodec, PrecoderCodec, Target
from csilink.csi.format import ChannelFormat, ReportFormat
from csilink.csi.panel import Panel
from csilink.csi.quantity import MAX_RANK, Quantity, is_precoder
from csilink.link.ue_session import EncoderInput
from csilink.pipeline.config import PipelineConfig
from csilink.pipeline.observer import Observer

_RANK_WEIGHTS = np.array([0.5, 0.25, 0.05, 0.2])
_REPORT_PERIODS = (1, 1, 1, 1, 1, 2, 4)
_STATELESS_PROBABILITY = 0.3  # of precoder episodes
_STATELESS_REPORT_COUNT = 8  # each with its own budget
_NOISE_PROBABILITY = 0.35
_SNR_RANGE = (3, 25)  # dB
_LOSS_PROBABILITY = 0.15  # that an episode has bursts of lost reports
_BURST_START_PROBABILITY = 0.06
_BURST_CONTINUE_PROBABILITY = 0.7
_BUDGET_PROBABILITIES = {Quantity.PRECODER: 0.7, Quantity.JOINT_CHANNEL: 0.2}
_BUDGET_RANGES = {Quantity.PRECODER: (24, 140), Quantity.JOINT_CHANNEL: (48, 400)}  # per layer
_STATELESS_BUDGET_RANGE = (30, 300)
_DISTORTION_RANGES = {Quantity.PRECODER: (0.03, 0.2), Quantity.JOINT_CHANNEL: (0.01, 0.15)}
_BUDGET_DISTORTION = 1e-6


class Drop(NamedTuple):
    """One UE's noise-free (slot, rx, *shape), and the panel of its ports."""

    h: Complex
    channel: ChannelFormat
    panel: Panel | None


type Episode = tuple[PanelCodec, list[EncoderInput | None]]


def _draw_log_uniform(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    return math.exp(rng.uniform(*np.log(bounds)))


def _observe_drop(
    rng: np.random.Generator, h: Complex, report_format: ReportFormat, report_period: int
) -> list[EncoderInput | None]:
    """Return what the UE would encode in each report period."""
    config = PipelineConfig(report_period=report_period)
    if not is_precoder(report_format.channel.axes) and rng.random() < _NOISE_PROBABILITY:
        changes = {"snr": rng.uniform(*_SNR_RANGE), "delay": 1}
        config = config.model_copy(update=changes | {"predictor": rng.choice(["ar", "ar", "none"])})
    observer = Observer(report_format, config, seed=int(rng.integers(2**31)))
    observations = [observer.observe_slot(slot)[1][0] for slot in h]
    return [observation.encoder_input for observation in observations[::report_period]]


def _erase_bursts(rng: np.random.Generator, inputs: list[EncoderInput | None]) -> None:
    for index in range(1, len(inputs)):
        is_in_burst = inputs[index - 1] is None
        if rng.random() < (
            _BURST_CONTINUE_PROBABILITY if is_in_burst else _BURST_START_PROBABILITY
        ):
            inputs[index] = None


def draw_episodes(
    rng: np.random.Generator, drop: Drop, quantity: Quantity, model: PanelModel
) -> list[Episode]:
    """Return one long episode, or several single key reports."""
    h = drop.h[:: rng.choice([-1, 1])]
    rank = 1
    if quantity is Quantity.PRECODER:
        is_stored = is_precoder(drop.channel.axes)
        max_rank = (1, *drop.channel.shape)[-3] if is_stored else drop.channel.rx_antenna_count
        weights = _RANK_WEIGHTS[: min(max_rank, MAX_RANK, drop.channel.shape[-1])]
        rank = 1 + int(rng.choice(len(weights), p=weights / weights.sum()))
    report_format = ReportFormat(drop.channel, quantity, rank)

    def create_codec(target: Target) -> PanelCodec:
        if drop.panel:
            return PrecoderCodec(report_format.shape, report_format.axes, model, target, drop.panel)
        return JointCodec(report_format.shape, report_format.axes, model, target)

    if drop.panel and rng.random() < _STATELESS_PROBABILITY:
        slots = h[rng.integers(len(h), size=_STATELESS_REPORT_COUNT)]
        observer = Observer(report_format, PipelineConfig())
        budgets = [round(rank * _draw_log_uniform(rng, _STATELESS_BUDGET_RANGE)) for _ in slots]
        return [
            (
                create_codec(Target(_BUDGET_DISTORTION, budget, refresh=1)),
                [observation.encoder_input],
            )
            for slot, budget in zip(slots, budgets, strict=True)
            for observation in observer.observe_slot(slot)[1]
        ]
    target = Target(_draw_log_uniform(rng, _DISTORTION_RANGES[quantity]))
    if rng.random() < _BUDGET_PROBABILITIES[quantity]:
        budget = round(rank * _draw_log_uniform(rng, _BUDGET_RANGES[quantity]))
        target = Target(_BUDGET_DISTORTION, budget)
    inputs = _observe_drop(rng, h, report_format, int(rng.choice(_REPORT_PERIODS)))
    if rng.random() < _LOSS_PROBABILITY:
        _erase_bursts(rng, inputs)
    return [(create_codec(target), inputs)]
