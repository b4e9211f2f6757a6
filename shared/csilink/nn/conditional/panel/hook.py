"""`csilink train` for the `conditional` models of precoders and joint channels."""

import math

import numpy as np
import torch

from csilink.channels.catalog import open_source
from csilink.channels.precoders import get_channel_format
from csilink.channels.source import Source
from csilink.codecs.bundle import Bundle, find_bundle
from csilink.codecs.conditional.panel.bitstream.model import (
    MODEL_SETTINGS,
    is_panel_bundle,
    read_panel_model,
)
from csilink.codecs.conditional.panel.switching import MAX_JOINT_ANTENNA_COUNT
from csilink.codecs.registry import find_family
from csilink.csi.panel import Panel
from csilink.csi.quantity import Quantity
from csilink.errors import ChannelError
from csilink.nn.conditional.panel.episodes import Drop
from csilink.nn.conditional.panel.networks import PanelNetworks
from csilink.nn.conditional.panel.rounds import Schedule, map_in_workers, train_networks
from csilink.nn.loop import TrainingLoop
from csilink.training.request import TrainingRequest
from csilink.training.splits import split_source

_DEFAULT_STEP_COUNT = 10_000
_DEFAULT_DROP_COUNT = 200
_DEFAULT_SLOT_COUNT = 48
_DEFAULT_BATCH_SIZE = 2048
_DEFAULT_LEARNING_RATE = 4e-3
_MAX_ROUND_COUNT = 10
_MIN_STEPS_PER_ROUND = 500
_SAMPLES_PER_EPISODE = 16_000  # that training draws for each episode that it codes
_MIN_EPISODE_COUNT = 24  # in a round; fewer are overfitted
_MAX_BYTES = 8 << 30

# Without `channel`, the drops come from these sources in turn. Speeds are in m/s.
_DEFAULT_SOURCES = (
    "uma:version=16.1,speed=0.83",
    "uma:version=16.1,speed=8.33",
    "uma:version=19.2",
    "uma:version=16.1,speed=0.83",
    "umi:version=16.1",
    "uma:version=16.1,speed=8.33",
    "uma:version=19.2",
    "uma:version=16.1,speed=0.83",
    "umi:version=19.2,speed=3,carrier=3.5,subcarrier_spacing=30,bandwidth=20",
    "uma:version=19.2,speed=8.33,carrier=3.5,subcarrier_spacing=30,bandwidth=20",
    "uma:version=16.1,speed=2.5,panel=4x4",
)


def _load_drops(request: TrainingRequest) -> list[Drop]:
    settings = request.settings
    sources: list[Source] = [request.channel_splits.train]
    panels = [request.options.panel]
    if request.is_default_channel:
        sources = [split_source(open_source(text)).train for text in _DEFAULT_SOURCES]
        panels = [text.partition("panel=")[2] or "8x2" for text in _DEFAULT_SOURCES]
    source = sources[0]
    if request.quantity is Quantity.JOINT_CHANNEL and (
        source.rx_antenna_count > MAX_JOINT_ANTENNA_COUNT
    ):
        raise ChannelError(
            f"{source.name} has {source.rx_antenna_count} receive antennas, and more than "
            f"{MAX_JOINT_ANTENNA_COUNT} are coded separately; train without `joint_rx`"
        )
    drop_count = settings.count or source.drops or _DEFAULT_DROP_COUNT
    drop_count = min(drop_count, source.drops or drop_count)
    slot_count = source.resolve_slot_count(settings.slots or _DEFAULT_SLOT_COUNT, 0)
    drop_bytes = slot_count * source.rx_antenna_count * math.prod(source.shape) * 8
    if drop_count * drop_bytes > _MAX_BYTES:
        raise ChannelError(f"training holds at most {_MAX_BYTES >> 30} GB of drops; lower `count`")

    def load_drop(index: int) -> Drop:
        source = sources[index % len(sources)]
        h = np.concatenate(list(source.blocks(index, settings.seed, slot_count)))
        is_precoder = request.quantity is Quantity.PRECODER
        panel = Panel.parse(panels[index % len(sources)]) if is_precoder else None
        return Drop(h.astype(np.complex64), get_channel_format(source), panel)

    drops = [drop for drop in map_in_workers(load_drop, drop_count) if drop.h.any()]
    if not drops:
        raise ChannelError(f"the training split of {source.name} holds only zeros")
    return drops


def _plan_schedule(request: TrainingRequest) -> Schedule:
    settings = request.settings
    step_count = _DEFAULT_STEP_COUNT if settings.steps is None else settings.steps
    batch_size = settings.batch or _DEFAULT_BATCH_SIZE
    round_count = min(math.ceil(step_count / _MIN_STEPS_PER_ROUND), _MAX_ROUND_COUNT)
    round_steps = math.ceil(step_count / max(round_count, 1))
    episode_count = max(round_steps * batch_size // _SAMPLES_PER_EPISODE, _MIN_EPISODE_COUNT)
    learning_rate = settings.learning_rate
    if learning_rate is None:
        learning_rate = _DEFAULT_LEARNING_RATE
    return Schedule(round_count, episode_count, round_steps, batch_size, learning_rate)


def train_panel(request: TrainingRequest) -> Bundle:
    """Train one model for all targets and ranks. `count` is a number of drops."""
    request.check_settings("steps", "batch", "learning_rate")
    loop = TrainingLoop.from_request(request)
    torch.manual_seed(loop.seed)
    networks = PanelNetworks()
    if start := request.start:
        if not is_panel_bundle(start):  # as `build_panel_codec` substitutes it
            name = "precoders" if request.quantity is Quantity.PRECODER else "joint"
            start = find_bundle(request.family, name)
        read_panel_model(start)
        networks.import_tensors(dict(start.tensors))
    train_networks(networks, _load_drops(request), request.quantity, loop, _plan_schedule(request))
    version = find_family(request.family).bitstream_version
    return Bundle(request.family, MODEL_SETTINGS, networks.export_tensors(), {}, version)
