"""Estimating a site's array response from the channels of many UEs.

The response R makes H = H_ideal @ R. Fitting paths to H @ inv(R), and R to the paths, alternate.
Paths absorb part of each UE's array error, but a different part for each, so R converges.
"""

from dataclasses import dataclass

import numpy as np

from csilink.arrays import Array, Axes, Complex
from csilink.codecs.base import EncoderContext
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.bitstream.atoms import MAX_ATOM_COLUMNS
from csilink.codecs.conditional.bitstream.description import Description, get_roll
from csilink.codecs.conditional.bitstream.domain import Domain, to_antennas
from csilink.codecs.conditional.bitstream.exact import get_step_size
from csilink.codecs.conditional.bitstream.model import MAX_RESPONSE_GAIN
from csilink.codecs.conditional.codec import ChannelCodec
from csilink.codecs.conditional.encoder.array_estimation import encode_key
from csilink.codecs.conditional.encoder.candidates import CandidateEncoder
from csilink.codecs.conditional.encoder.key_reports import search_key
from csilink.codecs.conditional.encoder.observation import Observation
from csilink.codecs.conditional.options import ConditionalOptions

_MAX_MATRIX_COUNT = 96
_MAX_COEFFICIENT_COUNT = 1 << 19  # of all the matrices
_VALIDATION_INTERVAL = 4  # every fourth matrix validates the estimates, and is not fitted
_BLIND_ESTIMATE_COUNT = 6
_GAIN_ROUND_COUNT = 6
_MATRIX_ROUND_COUNT = 6
_RELAXATION = 1.4  # speeds up the alternation
_RIDGE = 0.02  # relative to an antenna's mean power
_MIN_SAVING = 0.025  # of the bits, for which a more complex response is accepted
_NMSE_RANGE_DB = (-30, -15)
_MAX_GAIN = MAX_RESPONSE_GAIN / 2


@dataclass(frozen=True)
class _Site:
    """A codec, and a description without gains and antenna roll, which the response replaces."""

    codec: ChannelCodec
    description: Description

    def fit_paths(
        self, observation: Observation, response: Complex
    ) -> tuple[int, Complex, Complex]:
        """Return a key report's length, and its ideal array's (delay, antenna) with its error."""
        base = self.codec.domain
        responses = response, np.linalg.inv(response)
        domain = Domain(base.shape, base.is_frequency, responses, self.description)
        observation = observation.exclude_null_runs(self.description.null_runs)
        encoder = CandidateEncoder(observation, domain, self.codec.model)
        key = search_key(encoder)
        error = key.residual * get_step_size(key.header.step_index)
        ideal = base.with_description(self.description)
        parts = to_antennas(
            np.array([ideal.from_coefficients(x) for x in (encoder.residual - error, error)])
        )
        paths, error = parts.conj() if self.description.is_conjugated else parts
        return key.bits, paths, error

    def count_bits(self, observations: list[Observation], response: Complex) -> int:
        """Return the total length of key reports."""
        return sum(self.fit_paths(observation, response)[0] for observation in observations)

    def refine_response(
        self, observations: list[Observation], response: Complex, is_diagonal: bool
    ) -> Complex:
        """Return `response` after one least-squares update, of each antenna's gain or in full."""
        gram = np.zeros_like(response)
        cross = np.zeros_like(response)
        for observation in observations:
            _, paths, error = self.fit_paths(observation, response)
            gram += paths.conj().T @ paths / observation.energy
            cross += paths.conj().T @ error / observation.energy
        ridge = _RIDGE * gram.trace().real / len(gram) + np.finfo(float).tiny
        if is_diagonal:
            update = np.diag(cross.diagonal() / (gram.diagonal() + ridge))
        else:
            update = np.linalg.solve(gram + ridge * np.eye(len(gram)), cross)
        left, gains, right = np.linalg.svd(response + _RELAXATION * update @ response)
        gains = (gains / np.median(gains)).clip(1 / _MAX_GAIN, _MAX_GAIN)
        return np.asarray(left * gains @ right)


def _split_description(codec: ChannelCodec, description: Description) -> tuple[_Site, Complex]:
    """Move a blind estimate's gains and antenna roll into a response."""
    gains = codec.domain.with_description(description).antenna_gains
    response = np.roll(np.diag(gains), get_roll(description.antenna_roll, len(gains)), axis=1)
    site = _Site(codec, description._replace(gains=None, antenna_roll=0))
    return site, response.conj() if description.is_conjugated else response


def estimate_site_response(
    bundle: Bundle, sequences: Complex, axes: Axes, nmse_db: float
) -> Array | None:
    """Return the response as a model's tensor, or None if the ideal array is about as good.

    Args:
        bundle: The model that fits the paths.
        sequences: (sequence, slot, row, column).
        axes: Names of the last two axes.
        nmse_db: The accuracy at which the site's channels will be coded.
    """
    shape = sequences.shape[2:]
    matrices = sequences.reshape(-1, *shape)
    count = min(len(matrices), _MAX_MATRIX_COUNT, _MAX_COEFFICIENT_COUNT // matrices[0].size)
    chosen = matrices[np.linspace(0, len(matrices) - 1, count).astype(int)]
    options = ConditionalOptions(nmse=float(np.clip(nmse_db, *_NMSE_RANGE_DB)))
    codec = ChannelCodec(options, bundle, shape, axes)
    fitted = [codec.observe_channel(h, EncoderContext()) for h in chosen if h.any()]
    if not 1 < shape[1] <= MAX_ATOM_COLUMNS or len(fitted) < 2:
        return None
    validation = fitted[::_VALIDATION_INTERVAL]
    del fitted[::_VALIDATION_INTERVAL]

    samples = fitted[:: -(-len(fitted) // _BLIND_ESTIMATE_COUNT)]
    blind = [encode_key(sample, codec.domain, codec.model).fields.description for sample in samples]
    starts = [_split_description(codec, description) for description in dict.fromkeys(blind)]
    site, response = min(starts, key=lambda start: start[0].count_bits(samples, start[1]))
    best = None
    best_bits = site.count_bits(validation, np.eye(shape[1], dtype=complex))
    for is_diagonal, round_count in ((True, _GAIN_ROUND_COUNT), (False, _MATRIX_ROUND_COUNT)):
        for _ in range(round_count):
            response = site.refine_response(fitted, response, is_diagonal)
        bits = site.count_bits(validation, response)
        if bits < (1 - _MIN_SAVING) * best_bits:
            best, best_bits = response, bits
    return None if best is None else np.stack([best.real, best.imag], axis=-1).astype(np.float32)
