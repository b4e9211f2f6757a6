"""Finding the array description with which a key report, and the reports after it, are shortest."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.atoms import ATOM_ROW_COUNT, MAX_ATOM_COLUMNS
from csilink.codecs.conditional.bitstream.description import (
    MAX_NULL_RUN_COUNT,
    ROLL_COUNT,
    Description,
    Geometry,
    get_roll,
    list_geometries,
)
from csilink.codecs.conditional.bitstream.domain import Domain, to_beams
from csilink.codecs.conditional.bitstream.model import Model
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.calibration import (
    estimate_rate,
    guess_phases,
    quantize_gains,
    refine_gains,
    select_strongest_rows,
)
from csilink.codecs.conditional.encoder.candidates import Candidate, CandidateEncoder, select_best
from csilink.codecs.conditional.encoder.interpolation import interpolate_antennas
from csilink.codecs.conditional.encoder.key_reports import search_key
from csilink.codecs.conditional.encoder.observation import Observation


def _find_null_runs(observation: Observation) -> tuple[tuple[int, int], ...]:
    """Return the runs of all-zero rows that are scored, so that the decoder must zero them."""
    is_zero = ~observation.h.any(axis=1)
    is_zero[list(observation.null_rows)] = False
    edges = np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2)
    if len(edges) > MAX_NULL_RUN_COUNT:
        return ()
    return tuple((first, end - first) for first, end in edges.tolist())


def _find_roll(rates: Array) -> int:
    """Return the index of the lowest rate, unless the first is nearly as low."""
    best = int(rates.argmin())
    return best if rates[best] < rates[0] - constants.MIN_ROLL_SAVING_BITS else 0


def _has_negative_delays(h: Complex) -> bool:
    """Return whether a frequency response is conjugated, or its subcarriers descend."""
    powers = (abs(np.fft.ifft(h, axis=0)) ** 2).sum(axis=1)
    count = len(powers) // 4
    positive_power = powers[1 : 1 + count].sum()
    return bool(
        powers[len(powers) - count :].sum() > constants.MIN_NEGATIVE_DELAY_RATIO * positive_power
    )


def _describe_subcarriers(observation: Observation, domain: Domain, floor: float) -> Description:
    """Return the description of `domain`, with the subcarriers' order."""
    description = domain.description
    if len(observation.h) < constants.MIN_ANALYSIS_LENGTH:
        return description
    sequences = []
    # The atoms of a truncated delay axis fit either direction of its DFT.
    is_truncated = not domain.is_frequency and len(observation.h) <= ATOM_ROW_COUNT
    roll_indices = range(0, ROLL_COUNT, 2 if is_truncated else 1)
    for roll_index in roll_indices:
        rolled = domain.with_description(description._replace(subcarrier_roll=roll_index))
        strongest = select_strongest_rows(observation.align_estimate(rolled).T)
        sequences.append(np.fft.fft(strongest, norm="ortho"))
    roll_index = roll_indices[_find_roll(estimate_rate(np.array(sequences), floor))]
    return description._replace(subcarrier_roll=roll_index)


def _list_geometries(antennas: Complex, floor: float) -> list[Geometry]:
    """Return the geometries in which (row, antenna) may be sparser than in a line array's."""
    line, unstructured, *panels = list_geometries(antennas.shape[1])

    def estimate_bits(geometry: Geometry) -> float:
        powers = abs(to_beams(antennas, geometry)) ** 2
        return float(np.log2(1 + powers / (constants.BIN_FLOOR_RATIO * floor)).sum())

    line_bits = estimate_bits(line)
    bits = {panel: estimate_bits(panel) for panel in panels}
    best = sorted(panels, key=bits.__getitem__)[: constants.MAX_PANEL_TRIALS]
    max_bits = constants.MAX_PANEL_RATE_RATIO * line_bits
    geometries = [panel for panel in best if bits[panel] < max_bits]
    # That estimate counts a long line's leakage, which paths remove. Linear prediction does not.
    halves = [panel for panel in panels if panel.outer_count * panel.inner_count == 2]
    if halves and antennas.shape[1] >= 2 * constants.MIN_ANALYSIS_LENGTH:
        max_rate = constants.MAX_SPLIT_RATE_RATIO * estimate_rate(antennas, floor)
        for panel in halves:
            lines = antennas.reshape(len(antennas), panel.outer_count, -1, panel.inner_count).mT
            if estimate_rate(lines.reshape(2 * len(antennas), -1), floor) < max_rate:
                geometries.append(panel)
    if estimate_bits(unstructured) < constants.MAX_UNSTRUCTURED_RATE_RATIO * line_bits:
        geometries.insert(0, unstructured)
    return geometries


def _calibrate_line(rolled: Complex, roll_index: int, floor: float) -> tuple[int, Complex] | None:
    """Return a line array's roll and gains, or None if equal gains explain it about as well.

    `rolled` is (roll index, row, antenna), and `roll_index` is the best for equal gains.
    """
    ones = np.ones(rolled.shape[2], complex)

    def run_trial(index: int, start: Complex, round_count: int) -> tuple[float, int, Complex]:
        gains = refine_gains(rolled[index], start, floor, round_count)
        penalty = 0 if index == roll_index else constants.MIN_ROLL_SAVING_BITS
        return float(estimate_rate(rolled[index] / gains, floor)) + penalty, index, gains

    starts = (ones, guess_phases(rolled[roll_index]))
    trials = [run_trial(roll_index, start, 1) for start in starts]
    min_saving = constants.MIN_GAIN_SAVING_BITS_PER_ANTENNA * len(ones)
    if min(rate for rate, _, _ in trials) > estimate_rate(rolled[roll_index], floor) - min_saving:
        return None
    options = [(index, gains) for _, index, gains in trials]
    options += [(index, guess_phases(rolled[index])) for index in {0, 1} - {roll_index}]
    trials = [run_trial(index, start, constants.GAIN_ROUND_COUNT) for index, start in options]
    return min(trials, key=lambda trial: trial[0])[1:]


def _describe_line(
    observation: Observation,
    model: Model,
    description: Description,
    antennas: Complex,
    floor: float,
) -> Iterator[Description]:
    """Yield `description` with a line array's roll, and then with its gains if they differ."""
    powers = (abs(antennas) ** 2).sum(axis=0)
    is_dead = powers < constants.MAX_DEAD_ANTENNA_POWER * np.median(powers)
    shifts = [get_roll(index, len(powers)) for index in range(ROLL_COUNT)]
    rolled = np.array([np.roll(antennas, -shift, axis=1) for shift in shifts])
    masks = [np.roll(is_dead, -shift) for shift in shifts]
    if is_dead.any():
        rolled = np.array([interpolate_antennas(*pair) for pair in zip(rolled, masks, strict=True)])
    roll_index = _find_roll(estimate_rate(rolled, floor))
    yield description._replace(antenna_roll=roll_index)
    calibration = _calibrate_line(rolled, roll_index, floor)
    if calibration or is_dead.any():
        roll_index, gains = calibration or (roll_index, np.ones(len(powers), complex))
        noise_ratio = observation.noise_energy / observation.signal_energy
        nmse = observation.target_nmse + constants.NOISE_WEIGHT_FOR_GAINS * noise_ratio
        quantized = quantize_gains(model, gains, masks[roll_index], nmse)
        yield description._replace(antenna_roll=roll_index, gains=quantized)


def _list_descriptions(
    observation: Observation, domain: Domain, model: Model
) -> Iterator[Description]:
    """Yield the descriptions that are worth a search, possibly more than once."""
    is_conjugated = domain.is_frequency and _has_negative_delays(observation.h)
    description = Description(is_conjugated)
    null_runs = _find_null_runs(observation) if domain.is_frequency else ()
    if null_runs:
        yield description._replace(null_runs=null_runs)
    yield description
    domain = domain.with_description(description._replace(null_runs=null_runs))
    observation = observation.exclude_null_runs(null_runs)
    distortion = observation.target_distortion + observation.noise_energy
    floor = max(distortion, constants.MIN_ANALYSIS_NMSE * observation.energy) / observation.h.size
    description = _describe_subcarriers(observation, domain, floor)
    domain = domain.with_description(description)
    antennas = select_strongest_rows(domain.to_ordered_antennas(observation.align_estimate(domain)))
    antenna_count = antennas.shape[1]
    if constants.MIN_ANALYSIS_LENGTH <= antenna_count <= MAX_ATOM_COLUMNS:
        yield from _describe_line(observation, model, description, antennas, floor)
    yield description
    if antenna_count > 1:
        for geometry in _list_geometries(antennas, floor):
            yield description._replace(geometry=geometry)


def _project_cost(encoder: CandidateEncoder, key: Candidate) -> Candidate:
    """Return `key` with a length that also stands for the next reports, which lack its header.

    Gains that were fitted to this matrix do not help the next ones as much.
    """
    description = key.fields.description
    recurring_bits = key.bits - encoder.header_bits
    if description.gains:
        recurring_bits += constants.OVERFIT_BITS_PER_ANTENNA * len(description.gains.phases)
    if description.geometry.outer_count == encoder.domain.shape[1] > 1:
        recurring_bits *= constants.UNSTRUCTURED_PREFERENCE
    return replace(key, bits=key.bits + round(constants.DESCRIPTION_HORIZON * recurring_bits))


def _prepare_key(
    observation: Observation, domain: Domain, model: Model, description: Description
) -> CandidateEncoder:
    observation = observation.exclude_null_runs(description.null_runs)
    return CandidateEncoder(observation, domain.with_description(description), model)


def _search_descriptions(
    observation: Observation, domain: Domain, model: Model, max_header_bits: float
) -> Candidate:
    """Return the key report of the best description, for an `observation` without a bit limit."""
    results: dict[Description, tuple[Candidate, Candidate]] = {}
    for description in dict.fromkeys(_list_descriptions(observation, domain, model)):
        encoder = _prepare_key(observation, domain, model, description)
        if description != domain.description and encoder.header_bits > max_header_bits:
            continue
        key = search_key(encoder)
        results[description] = key, _project_cost(encoder, key)
    if not results:
        return search_key(CandidateEncoder(observation, domain, model))
    best = select_best(observation, [cost for _, cost in results.values()])
    return results[best.fields.description][0]


def encode_key(
    observation: Observation, domain: Domain, model: Model, description: Description | None = None
) -> Candidate:
    """Return a key report with `description`, or else with the best that the search finds.

    A limited key report is only the start of the reports that follow it, so its description is
    chosen at the accuracy that those will reach.
    """
    zero_key = CandidateEncoder(observation, domain, model).encode_empty()
    max_bits = observation.max_bits
    if not observation.energy:
        return zero_key
    if description is None and max_bits == math.inf:
        return select_best(
            observation, [_search_descriptions(observation, domain, model, max_bits), zero_key]
        )
    if description is None:
        accuracy_db = np.clip(
            max_bits / constants.BUDGET_BITS_PER_DB, *constants.DESCRIPTION_ACCURACY_DB
        )
        nmse = max(observation.target_nmse, 10 ** (-accuracy_db / 10))
        reference = replace(observation, max_bits=math.inf, target_nmse=nmse)
        max_header_bits = max_bits - constants.MIN_BIRTH_BITS
        description = _search_descriptions(
            reference, domain, model, max_header_bits
        ).fields.description
    encoder = _prepare_key(observation, domain, model, description)
    if encoder.header_bits >= max_bits:
        return zero_key
    return select_best(observation, [search_key(encoder), zero_key])
