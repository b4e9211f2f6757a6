"""The training hook of `conditional`."""

from dataclasses import replace

from numpy.random import Generator

from csilink.codecs.bundle import Bundle, find_bundle
from csilink.codecs.conditional.bitstream.model import RESPONSE_TENSOR
from csilink.codecs.conditional.family import FAMILY, build_codec
from csilink.codecs.conditional.options import DEFAULT_NMSE_DB
from csilink.codecs.family import Request
from csilink.csi.quantity import Quantity
from csilink.nn.conditional.closed_loop import train_closed_loop
from csilink.nn.conditional.domain_randomization import draw_options, draw_random_episode
from csilink.nn.conditional.panel.hook import train_panel
from csilink.nn.conditional.rollout import Episode
from csilink.nn.conditional.site import estimate_site_response
from csilink.nn.loop import TrainingLoop
from csilink.training.request import TrainingRequest

_DEFAULT_STEP_COUNT = 10_000
_DEFAULT_FILE_STEP_COUNT = 400
_DEFAULT_SEQUENCE_COUNT = 500
_DEFAULT_SLOT_COUNT = 30
_FINE_TUNING_LR_SCALE = 0.4
_FILE_LR_SCALE = 0.1
_SUFFICIENT_SLOT_COUNT = 4_000  # a smaller file is mixed with generated channels
_NMSE_DEVIATION_DB = 2.5


def train_model(request: TrainingRequest) -> Bundle:
    """Train on the request's source, or without one on a random mix of scenarios.

    A source's array response is stored in the model. A file may be too small to train on from
    scratch, so it fine-tunes the shipped model unless the request has another start.
    """
    if request.quantity is not Quantity.CHANNEL:
        return train_panel(request)
    request.check_settings("steps")
    loop = TrainingLoop.from_request(request)
    source = request.splits.train
    start = request.start and FAMILY.upgrade_bundle(request.start)
    if start:
        build_codec(Request(request.options, source.shape, source.axes, start))  # validates it
    step_count = request.settings.steps
    lr_scale = _FINE_TUNING_LR_SCALE if start else 1
    if request.is_default_channel:
        step_count = _DEFAULT_STEP_COUNT if step_count is None else step_count
        return train_closed_loop(loop, draw_random_episode, step_count, start, lr_scale)

    is_file = source.drops is not None
    if step_count is None:
        step_count = _DEFAULT_FILE_STEP_COUNT if is_file else _DEFAULT_STEP_COUNT
    slot_count = request.settings.slots or _DEFAULT_SLOT_COUNT
    sequences = request.load_training_set(_DEFAULT_SEQUENCE_COUNT, slot_count).h
    axes = source.axes
    nmse_db = request.options.nmse or DEFAULT_NMSE_DB
    shipped = FAMILY.upgrade_bundle(find_bundle("conditional", "channels"))
    response = estimate_site_response(shipped, sequences, axes, nmse_db)
    own_fraction = sequences[..., 0, 0].size / _SUFFICIENT_SLOT_COUNT if is_file else 1

    def draw_episode(rng: Generator) -> Episode:
        if rng.random() > own_fraction:
            return draw_random_episode(rng)
        sequence = sequences[rng.integers(len(sequences))][:: rng.choice([1, -1])]
        options = draw_options(rng, rng.normal(nmse_db, _NMSE_DEVIATION_DB))
        return Episode(sequence, axes, options, array_response=response)

    if is_file:
        bundle = train_closed_loop(loop, draw_episode, step_count, start or shipped, _FILE_LR_SCALE)
    else:
        bundle = train_closed_loop(loop, draw_episode, step_count, start, lr_scale)
    if response is None:
        return bundle
    return replace(bundle, tensors={**bundle.tensors, RESPONSE_TENSOR: response})
