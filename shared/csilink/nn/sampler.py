"""Random access to training sequences on a device, with augmentation."""

import torch
from torch import Tensor

from csilink.training.sequences import SequenceSet

_PHASE_COUNT = 1024
_MAX_STATISTIC_SAMPLES = 2000  # matrices
_MAX_STATISTIC_EPOCHS = 2


class SequenceSampler:
    """Gives the slots of sequences, each with a common phase and an optional mirrored angle axis.

    A sample ID is one integer that names a sequence together with its augmentation. The IDs below
    `sequence_count` name the sequences as they are.

    Args:
        sequences: (sequence, slot, row, column).
        device: Where the sequences are kept.
        mirrors_angles: Whether half of the samples have their antennas in reverse order.
        fixed_scale: If given, the sequences are at their original levels divided by it. Otherwise
            each has a mean energy per slot of 1.
    """

    def __init__(
        self,
        sequences: SequenceSet,
        device: torch.device,
        mirrors_angles: bool = False,
        fixed_scale: float | None = None,
    ) -> None:
        self.device = device
        self.sequence_count, self.slot_count, rows, columns = sequences.h.shape
        self.shape = (rows, columns)
        self._h = torch.as_tensor(sequences.h, device=device)
        self._gains = None
        if fixed_scale:
            self._gains = torch.as_tensor(sequences.levels / fixed_scale).float().to(device)
        self._id_count = self.sequence_count * _PHASE_COUNT * (2 if mirrors_angles else 1)
        angles = torch.arange(columns, device=device)
        self._mirrored_angles = -angles % columns
        self._mirror_phasors = torch.exp(-2j * torch.pi * angles / columns)

    @property
    def statistic_sample_count(self) -> int:
        """The number of matrices from which to estimate a statistic."""
        matrix_count = self.sequence_count * self.slot_count
        return min(_MAX_STATISTIC_SAMPLES, _MAX_STATISTIC_EPOCHS * matrix_count)

    def draw_integers(self, limit: int, count: int) -> Tensor:
        """Return `count` random integers below `limit`."""
        return torch.randint(limit, (count,), device=self.device)

    def draw_distinct_integers(self, limit: int, count: int) -> Tensor:
        """Return `count` different random integers below `limit`."""
        return torch.rand(limit, device=self.device).topk(count).indices

    def draw_sample_ids(self, count: int) -> Tensor:
        """Return `count` random sample IDs."""
        return self.draw_integers(self._id_count, count)

    def draw_matrices(self, count: int) -> Tensor:
        """Return random slots of random samples, as complex (count, row, column)."""
        sample_ids = self.draw_sample_ids(count)
        return self.get_matrices(sample_ids, self.draw_integers(self.slot_count, count))

    def get_matrices(self, sample_ids: Tensor, slot: Tensor | int) -> Tensor:
        """Return one slot of each sample. Past its end, a sequence is reflected in time."""
        sequence = sample_ids % self.sequence_count
        augmentation = (sample_ids // self.sequence_count)[:, None, None]
        last_slot = max(self.slot_count - 1, 1)
        position = (torch.zeros_like(sequence) + slot) % (2 * last_slot)
        h = self._h[sequence, (last_slot - abs(position - last_slot)) % self.slot_count]
        mirrored = h[..., self._mirrored_angles] * self._mirror_phasors
        h = torch.where(augmentation >= _PHASE_COUNT, mirrored, h)
        factor = torch.exp(2j * torch.pi / _PHASE_COUNT * augmentation)
        if self._gains is not None:
            factor = factor * self._gains[sequence, None, None]
        return h * factor
