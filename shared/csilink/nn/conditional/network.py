"""The trainable model: the prediction network, the birth scores and the symbol counts."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from csilink.arrays import Array
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.arithmetic import TOTAL_FREQUENCY
from csilink.codecs.conditional.bitstream.exact import STEPS_PER_OCTAVE
from csilink.codecs.conditional.bitstream.features import TERM_COUNT
from csilink.codecs.conditional.bitstream.header import ANTENNA_OFFSET_UPDATE
from csilink.codecs.conditional.bitstream.integers import CATEGORY_COUNT, CATEGORY_EDGES
from csilink.codecs.conditional.bitstream.migration import BITSTREAM_VERSION
from csilink.codecs.conditional.bitstream.predictor import LAYER_SIZES, LEAKY_SLOPE

_PRIOR_WEIGHT = 30  # in symbols per table row
_START_WEIGHT = 150  # the same for the tables of a start model
_COUNT_DECAY = 0.85  # per round
_UNIT_ODDS_CONTEXT = 35.5  # the first context's value where one birth is expected


def compute_category_probability(categories: Tensor, octaves: Tensor) -> Tensor:
    """Return a category's probability under a rounded Student's t with 2 degrees of freedom.

    `octaves` is the log2 of its scale.
    """
    edges = torch.from_numpy(CATEGORY_EDGES).to(octaves).sub(0.5).clamp(0)

    def compute_tail(edge: Tensor) -> Tensor:
        t = edge * 2**-octaves
        root = torch.sqrt(2 + t * t)
        return 2 / (root * (root + t))

    return compute_tail(edges[categories]) - compute_tail(edges[categories + 1])


def _compute_prior() -> Array:
    """Return the probabilities by (table row, category) that apply where nothing was counted."""
    categories = np.arange(CATEGORY_COUNT)
    prior = np.tile(0.8**categories, (tables.ROW_COUNT, 1))
    octaves = (np.arange(tables.SCALE_COUNT)[:, None] - tables.UNIT_SCALE_INDEX) / STEPS_PER_OCTAVE
    by_scale = compute_category_probability(torch.from_numpy(categories), torch.from_numpy(octaves))
    prior[: tables.BIRTH_REAL] = np.tile(by_scale.numpy(), (3, 1))
    for first, end in (
        (tables.BIRTH_REAL, tables.BIRTH_IMAG),
        (tables.BIRTH_IMAG, tables.KEY_BIRTH_COUNT),
    ):
        expected = np.arange(end - first) % ((end - first) // tables.MODE_COUNT)
        prior[first:end] = 0.7 ** abs(categories - expected[:, None])
    prior[tables.STEP_CHANGE :] = 0.4**categories
    prior[tables.OFFSET_KIND : tables.OFFSET_GAIN, ANTENNA_OFFSET_UPDATE + 1 :] = 0
    return np.asarray(prior / prior.sum(axis=1, keepdims=True))


class TrainableModel(nn.Module):
    """The torch form of a bundle. Without `start`, it predicts a constant Doppler shift."""

    symbol_counts: Tensor

    def __init__(self, start: Bundle | None = None) -> None:
        super().__init__()
        self.layers = [nn.Linear(*sizes) for sizes in LAYER_SIZES]
        self.network = nn.ModuleList(self.layers)
        score_shape = (tables.MODE_COUNT, tables.CONTEXT_COUNT, tables.CONTEXT_VALUE_COUNT)
        self.birth_scores = nn.Parameter(torch.zeros(score_shape))
        self.register_buffer("symbol_counts", torch.zeros(tables.ROW_COUNT, CATEGORY_COUNT))
        with torch.no_grad():
            self.layers[-1].weight.zero_()
            self.layers[-1].bias.zero_()[2 * TERM_COUNT :] = -1
            values = torch.arange(tables.CONTEXT_VALUE_COUNT)
            self.birth_scores[:, 0] = (values - _UNIT_ODDS_CONTEXT) / 2
            if start:
                self._load_bundle(start)

    def _load_bundle(self, start: Bundle) -> None:
        """Hidden units that a migration added keep their random inputs, so that they can learn."""
        for index, layer in enumerate(self.layers):
            stored = torch.tensor(start.tensors[f"layer{index}"]).float()
            is_loaded = stored.any(dim=0) | (layer is self.layers[-1])
            layer.bias[is_loaded] = stored[0, is_loaded]
            layer.weight[is_loaded] = stored[1:, is_loaded].T
        self.birth_scores[:] = torch.tensor(start.tensors["scores"]) / tables.SCORES_PER_OCTAVE
        frequencies = torch.tensor(start.tensors["frequencies"])
        self.symbol_counts[:] = frequencies / TOTAL_FREQUENCY * _START_WEIGHT

    def forward(self, features: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
        """Return each sample's predicted amplitude, and its radial and tangential log2 scales."""
        x = features
        for index, layer in enumerate(self.layers):
            x = layer(functional.leaky_relu(x, LEAKY_SLOPE) if index else x)
        weights = torch.view_as_complex(x[:, : 2 * TERM_COUNT].reshape(-1, TERM_COUNT, 2))
        return terms[:, 0] + (weights * terms[:, 1:]).sum(1), x[:, 2 * TERM_COUNT :]

    def compute_birth_logits(self, modes: Tensor, contexts: Tensor) -> Tensor:
        """Return the natural log-odds of a birth for (sample,) modes and (sample, context)."""
        context_indices = torch.arange(tables.CONTEXT_COUNT)
        return self.birth_scores[modes[:, None], context_indices, contexts].sum(1) * math.log(2)

    def count_symbols(self, symbols: Tensor) -> None:
        """Add rows of (table row, category) to the counts. Well-filled rows decay first."""
        counts = torch.zeros_like(self.symbol_counts)
        counts.index_put_(tuple(symbols.long().T), counts.new_ones(()), accumulate=True)
        totals = self.symbol_counts.sum(dim=1, keepdim=True)
        decay = torch.where(totals > _START_WEIGHT, _COUNT_DECAY, 1.0)
        self.symbol_counts.mul_(decay).add_(counts)

    def export_bundle(self) -> Bundle:
        """Return the model as it stands."""
        tensors = {}
        for index, layer in enumerate(self.layers):
            stacked = torch.cat([layer.bias[None], layer.weight.T])
            tensors[f"layer{index}"] = stacked.detach().half().cpu().numpy()
        counts = self.symbol_counts.cpu().numpy() + _PRIOR_WEIGHT * _compute_prior()
        probabilities = counts / counts.sum(axis=1, keepdims=True)
        frequencies = 1 + (probabilities * (TOTAL_FREQUENCY - 2 * CATEGORY_COUNT)).astype(np.int32)
        remainders = TOTAL_FREQUENCY - frequencies.sum(axis=1)
        frequencies[np.arange(tables.ROW_COUNT), probabilities.argmax(axis=1)] += remainders
        odds = 2 ** (np.arange(-tables.MAX_SCORE, tables.MAX_SCORE) / tables.SCORES_PER_OCTAVE)
        scores = self.birth_scores.detach().cpu().numpy() * tables.SCORES_PER_OCTAVE
        tensors["frequencies"] = frequencies
        tensors["scores"] = scores.round().astype(np.int16)
        tensors["ones"] = (TOTAL_FREQUENCY * odds / (1 + odds)).astype(np.int32)
        return Bundle("conditional", {}, tensors, {}, BITSTREAM_VERSION)
