"""The training hook of CsiNet-LSTM."""

import math

import torch
from torch import Tensor

from csilink.codecs.autoencoders.architecture import (
    CSINET,
    KEY_RATIO,
    SEQUENCE_LENGTH,
    format_delta_name,
    format_single_slot_name,
)
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.codecs.bundle import Bundle
from csilink.errors import ShapeError, SpecError
from csilink.nn.paper.networks import CsiNetLstm
from csilink.nn.paper.trainer import LSTM_REFERENCE_UNIT_COUNT, PaperTrainer
from csilink.nn.sampler import SequenceSampler
from csilink.nn.tasks import MIN_SCALE, Task, compute_errors, compute_mean_db
from csilink.training.request import TrainingRequest

_DEFAULT_STEPS = 500
_MAX_COEFFICIENTS = 2048


class LstmTask(Task):
    """`batch` whole sequences."""

    def __init__(self, sampler: SequenceSampler, batch: int, network: CsiNetLstm) -> None:
        super().__init__(sampler, batch * SEQUENCE_LENGTH)
        self.batch = batch
        self.network = network

    def forward(self) -> Tensor:
        sample_ids = self.sampler.draw_sample_ids(self.batch)
        return compute_mean_db(self.compute_sequence_errors(self.sampler, sample_ids))

    def compute_sequence_errors(self, sampler: SequenceSampler, sample_ids: Tensor) -> Tensor:
        h = torch.stack([sampler.get_matrices(sample_ids, slot) for slot in range(SEQUENCE_LENGTH)])
        closed_loop = ClosedLoop()
        scale = closed_loop.measure_scale(torch, h).clamp(MIN_SCALE)
        return compute_errors(closed_loop, h, self.network(h / scale) * scale)


def train_csinet_lstm(request: TrainingRequest) -> Bundle:
    """Train the CsiNets for `key_steps`, and then everything together for `steps`."""
    request.check_settings("steps", "key_steps", "batch", "schedule")
    if len(request.variants) > 1:
        raise SpecError(f"a {request.family} model has one ratio, so give `ratio` once")
    source = request.splits.train
    shape = DelayTruncation.from_format(source.shape, source.axes).shape
    if math.prod(shape) > _MAX_COEFFICIENTS:
        raise ShapeError(
            f"{request.family}'s weights grow with the square of the shape; it takes at most "
            f"{_MAX_COEFFICIENTS:,} coefficients"
        )
    trainer = PaperTrainer(request, CSINET, _DEFAULT_STEPS)
    schedule = trainer.schedule
    options = request.options
    csinets = {
        ratio: trainer.fit_single_slot_network(
            format_single_slot_name(ratio), ratio, schedule.key_steps
        )[0]
        for ratio in sorted({KEY_RATIO, options.ratio})
    }
    network = CsiNetLstm(csinets[KEY_RATIO], csinets[options.ratio], options.depth)
    task = LstmTask(trainer.sampler, schedule.batch, network)
    # The entries of a unit-norm matrix shrink with the square root of its size, as do the rates.
    lr_scale = min(math.sqrt(LSTM_REFERENCE_UNIT_COUNT / network.lstm.hidden_size), 1)
    trainer.fit_task("lstm", task, schedule.steps, lr_scale)

    names = [format_delta_name(options.ratio, age) for age in range(1, SEQUENCE_LENGTH)]
    later_networks = dict(zip(names, network.later_networks, strict=True))
    trainer.store_networks(task, {"key": network.key_network} | later_networks)
    for name, side_matrix in zip(names, network.side_matrices, strict=True):
        trainer.store_tensors(name, {"side": side_matrix})
    trainer.store_tensors("lstm", network.get_stored_lstm_tensors())
    trainer.settings["depth"] = options.depth
    return trainer.build_bundle()
