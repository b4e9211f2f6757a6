"""The losses of autoencoders on independent slots and in the closed loop.

MarkovNet and `AutoencoderCodec` train on the same tasks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from csilink.arrays import Complex
from csilink.codecs.autoencoders.architecture import SEQUENCE_LENGTH
from csilink.codecs.autoencoders.closed_loop import MAX_GAMMA, ClosedLoop
from csilink.codecs.autoencoders.quantizer import FLOAT_BITS, MU, QuantizerKind
from csilink.nn.sampler import SequenceSampler

DELTA_SLOT_COUNT = SEQUENCE_LENGTH - 1
MIN_SCALE = 1e-12
_MIN_ENERGY = 1e-18  # below it, a matrix or precoder counts as zero
_MIN_LOSS = 1e-12
_UNIFORM_LOADING_PER_BIT = 0.75  # near the best peak-to-RMS ratio for Laplacian values
_BATCH_PER_SEQUENCE = 2  # a step has one sequence for this many matrices of `batch`
_SEQUENCES_PER_LONG_RUN = 8
_LONG_RUN_POOL_STEPS = 16  # the pool holds the long runs of this many steps
_LONG_RUN_MEAN_LIFETIME = 30  # in segments of DELTA_SLOT_COUNT slots
_LONG_RUN_MAX_WEIGHT = 0.25  # of their summed error, relative to that of the other sequences


def estimate_gamma(sequences: Complex, is_precoder: bool = False) -> float:
    """Return Re sum <H(t-1), H(t)> / sum |H(t-1)|^2 for (sequence, slot, row, column).

    The rows of precoders have arbitrary phases, so their inner products count by magnitude.
    """
    row_products = (np.vecdot(h[:-1], h[1:]) for h in sequences)
    product = sum(float((abs(p) if is_precoder else p.real).sum()) for p in row_products)
    energy = sum(float(np.vdot(h[:-1], h[:-1]).real) for h in sequences)
    return round(float(np.clip(product / energy, -MAX_GAMMA, MAX_GAMMA)), 6) if energy else 0.0


def add_quantization_noise(codewords: Tensor, kind: QuantizerKind, bits: int) -> Tensor:
    """Return zero-centred (batch, value) `codewords` plus uniform noise of the quantizer's step."""
    if bits == FLOAT_BITS:
        return codewords
    noise = torch.rand_like(codewords, dtype=torch.float32) - 0.5
    if kind is QuantizerKind.MU_LAW:
        relative_step: float = math.log1p(MU) / (2 ** (bits - 1) - 1)
        return codewords * (1 + relative_step * noise).to(codewords)
    rms = (codewords.square().mean() + _MIN_LOSS).sqrt()
    step: Tensor = 2 * _UNIFORM_LOADING_PER_BIT * (1 + bits) * rms / 2**bits
    return codewords + step * noise.to(codewords)


def compute_energies(x: Tensor, dim: tuple[int, ...] = (-2, -1)) -> Tensor:
    """Return the sum of |x|^2 over the negative dimensions `dim`."""
    return torch.view_as_real(x).square().sum((*(axis - 1 for axis in dim), -1))


def compute_errors(closed_loop: ClosedLoop, h: Tensor, reconstruction: Tensor) -> Tensor:
    """Return each matrix's NMSE, or 1 - SGCS for precoders. An all-zero matrix has no error.

    With a fixed scale it is the squared error, as in CsiNet.
    """
    if closed_loop.is_precoder:
        energies = compute_energies(h, (-1,))
        overlaps = compute_energies(torch.linalg.vecdot(h, reconstruction)[..., None], (-1,))
        errors = 1 - overlaps / energies.clamp(_MIN_ENERGY)
        return torch.where(energies > _MIN_ENERGY, errors, 0).clamp(0).mean(-1)
    errors = compute_energies(reconstruction - h)
    if closed_loop.fixed_scale:
        return errors
    energies = compute_energies(h)
    return torch.where(energies > _MIN_ENERGY, errors / energies.clamp(_MIN_ENERGY), 0)


def compute_mean_db(errors: Tensor) -> Tensor:
    """Return the mean of `errors` in dB, which is every task's loss."""
    return 10 * torch.log10(errors.mean() + _MIN_LOSS)


class SlotResult(NamedTuple):
    """Complex (batch, row, column) reconstructions, and the (batch,) errors of them."""

    reconstruction: Tensor
    errors: Tensor


class SlotCoder(nn.Module):
    """One slot of the closed loop around `network`, with quantization noise of `bits`.

    `network(x, age, bits)` maps normalised complex (batch, row, column) matrices to their
    reconstructions. `age` is each one's number of slots since its key report.
    """

    def __init__(self, network: nn.Module, closed_loop: ClosedLoop, bits: int = FLOAT_BITS) -> None:
        super().__init__()
        self.network = network
        self.closed_loop = closed_loop
        self.bits = bits

    def forward(
        self, h: Tensor, previous: Tensor | None = None, age: Tensor | None = None
    ) -> SlotResult:
        """Code `h` as key reports, or against the `previous` reconstructions at `age`."""
        loop = self.closed_loop
        if age is None:
            age = torch.zeros(len(h), dtype=torch.long, device=h.device)
        prediction = None if previous is None else loop.predict_next(previous)
        residual = loop.compute_residual(torch, h, prediction)
        scale = loop.fixed_scale or loop.measure_scale(torch, residual.detach()).clamp(MIN_SCALE)
        matrix_age = age[:, None, None]
        network_input = loop.normalize_residual(torch, residual, scale, matrix_age)
        decoded = self.network(network_input, age, self.bits)
        reconstruction = loop.reconstruct_matrix(torch, decoded, scale, matrix_age, prediction)
        return SlotResult(reconstruction, compute_errors(loop, h, reconstruction))


class Task(nn.Module):
    """Calling it returns the loss on a random batch, in which `matrix_count` matrices are coded.

    A GPU may replay the call as a graph, so no branch or shape may depend on a tensor's values.
    """

    def __init__(self, sampler: SequenceSampler, matrix_count: int) -> None:
        super().__init__()
        self.sampler = sampler
        self.matrix_count = matrix_count

    def compute_sequence_errors(self, sampler: SequenceSampler, sample_ids: Tensor) -> Tensor:
        """Return the (slot, sample) errors of whole sequences."""
        raise NotImplementedError

    def compute_validation_loss(self, sampler: SequenceSampler) -> float:
        """Return the loss on all sequences of `sampler`, without augmentation."""
        sample_ids = torch.arange(sampler.sequence_count, device=sampler.device)
        return compute_mean_db(self.compute_sequence_errors(sampler, sample_ids)).item()


class IndependentSlotsTask(Task):
    """Each matrix is a key report."""

    def __init__(self, sampler: SequenceSampler, batch: int, coder: SlotCoder) -> None:
        super().__init__(sampler, batch)
        self.coder = coder

    def forward(self) -> Tensor:
        return compute_mean_db(self.coder(self.sampler.draw_matrices(self.matrix_count)).errors)

    def compute_sequence_errors(self, sampler: SequenceSampler, sample_ids: Tensor) -> Tensor:
        slots = (sampler.get_matrices(sample_ids, slot) for slot in range(sampler.slot_count))
        return torch.stack([self.coder(h).errors for h in slots])


class ClosedLoopTask(Task):
    """A key report, and then one delta report with each of `delta_coders`."""

    def __init__(
        self,
        sampler: SequenceSampler,
        matrix_count: int,
        key_coder: SlotCoder,
        delta_coders: Sequence[SlotCoder],
    ) -> None:
        super().__init__(sampler, matrix_count)
        self.key_coder = key_coder
        self.delta_coders = nn.ModuleList(delta_coders)

    def code_delta_slots(
        self, sampler: SequenceSampler, sample_ids: Tensor, reconstruction: Tensor, age: Tensor
    ) -> SlotResult:
        """Continue from `reconstruction` at `age`. The result's errors are (slot, sample)."""
        errors = []
        for offset, coder in enumerate(self.delta_coders, 1):
            h = sampler.get_matrices(sample_ids, age + offset)
            reconstruction, slot_errors = coder(h, reconstruction, age + offset)
            errors.append(slot_errors)
        return SlotResult(reconstruction, torch.stack(errors))

    def compute_sequence_errors(self, sampler: SequenceSampler, sample_ids: Tensor) -> Tensor:
        key = self.key_coder(sampler.get_matrices(sample_ids, 0))
        age = torch.zeros_like(sample_ids)
        deltas = self.code_delta_slots(sampler, sample_ids, key.reconstruction, age)
        return torch.cat([key.errors[None], deltas.errors])


class SequenceTask(ClosedLoopTask):
    """Whole sequences with gradients through time, so that a slot leaves errors for later ones.

    A few sequences continue over many steps as long runs. Without them the network never sees the
    errors that accumulate slowly, and some of those grow without bound. A long run of age 0 has
    not started.
    """

    long_run_ids: Tensor
    long_run_ages: Tensor
    long_run_reconstructions: Tensor

    def __init__(
        self, sampler: SequenceSampler, batch: int, key_coder: SlotCoder, delta_coder: SlotCoder
    ) -> None:
        sequence_count = max(batch // _BATCH_PER_SEQUENCE, 2)
        matrix_count = sequence_count * SEQUENCE_LENGTH
        super().__init__(sampler, matrix_count, key_coder, [delta_coder] * DELTA_SLOT_COUNT)
        self.long_run_count = math.ceil(sequence_count / _SEQUENCES_PER_LONG_RUN)
        self.new_count = sequence_count - self.long_run_count
        pool_size = _LONG_RUN_POOL_STEPS * self.long_run_count
        self.register_buffer("long_run_ids", sampler.draw_sample_ids(pool_size))
        self.register_buffer("long_run_ages", torch.zeros(pool_size, dtype=torch.long))
        self.register_buffer("long_run_reconstructions", torch.zeros(pool_size, *sampler.shape, 2))

    def forward(self) -> Tensor:
        sampler = self.sampler
        new_ids = sampler.draw_sample_ids(self.new_count)
        runs = sampler.draw_distinct_integers(len(self.long_run_ids), self.long_run_count)
        key = self.key_coder(sampler.get_matrices(new_ids, 0))
        sample_ids = torch.cat([new_ids, self.long_run_ids[runs]])
        age = torch.cat([torch.zeros_like(new_ids), self.long_run_ages[runs]])
        resumed = torch.view_as_complex(self.long_run_reconstructions[runs])
        deltas = self.code_delta_slots(
            sampler, sample_ids, torch.cat([key.reconstruction, resumed]), age
        )

        # A long run that has not started, or that ends now, is replaced by a new sequence.
        has_started = self.long_run_ages[runs] > 0
        continues = has_started & (sampler.draw_integers(_LONG_RUN_MEAN_LIFETIME, len(runs)) > 0)
        indices = torch.arange(len(runs), device=sampler.device)
        replacement_indices = torch.where(continues, indices + self.new_count, indices)
        self.long_run_ids[runs] = sample_ids[replacement_indices]
        self.long_run_ages[runs] = age[replacement_indices] + DELTA_SLOT_COUNT
        reconstructions = torch.view_as_real(deltas.reconstruction.detach())
        self.long_run_reconstructions[runs] = reconstructions[replacement_indices]

        new_errors = torch.cat([key.errors, deltas.errors[:, : self.new_count].flatten()])
        long_errors = torch.where(has_started, deltas.errors[:, self.new_count :], 0)
        weight = _LONG_RUN_MAX_WEIGHT * new_errors.sum() / (long_errors.sum() + _MIN_LOSS)
        weighted_errors = weight.detach().clamp(max=1) * long_errors.flatten()
        return compute_mean_db(torch.cat([new_errors, weighted_errors]))
