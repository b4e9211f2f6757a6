"""Widely randomised channels, so that one `conditional` model suits any scenario and shape."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from csilink.arrays import DELAY_ANGLE, Complex
from csilink.channels.array_errors import apply_array_response, draw_array_response
from csilink.channels.cost2100.scenarios import SCENARIOS, SPEED_OF_LIGHT, Scenario, Spread
from csilink.channels.cost2100.trajectory import Trajectory
from csilink.codecs.conditional.options import MIN_BUDGET_BITS, MIN_NMSE_DB, ConditionalOptions
from csilink.nn.conditional.rollout import Episode

# The fraction of episodes with each variation.
_ODD_SHAPE_FRACTION = 0.2
_HIGH_ACCURACY_FRACTION = 0.03
_ARRAY_ERROR_FRACTION = 0.06
_OFFSET_FRACTION = 0.07
_KNOWN_NOISE_FRACTION = 0.12
_UNKNOWN_NOISE_FRACTION = 0.06
_BUDGET_FRACTION = 0.04
_MAX_NMSE_DB = -4
_MAX_BUDGET_BITS = 400


def _draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _draw_urban_scenario(rng: Generator) -> Scenario:
    """Return many clusters in a narrow sector, each with nearly one delay, as in TR 38.901."""
    delay_spread = _draw_log_uniform(rng, 60e-9, 500e-9)
    return replace(
        SCENARIOS["outdoor"],
        carrier=_draw_log_uniform(rng, 1e9, 30e9),
        side_length=_draw_log_uniform(rng, 20, 100),
        cluster_count=rng.uniform(10, 24),
        paths_per_cluster=int(rng.integers(8, 21)),
        single_bounce_fraction=0,
        max_cluster_distance=_draw_log_uniform(rng, 20, 80),
        delay_spread=Spread(_draw_log_uniform(rng, 0.5e-9, 8e-9), 2, log_normal=True),
        departure_spread=Spread(_draw_log_uniform(rng, 1.5, 8), 1, log_normal=True),
        arrival_spread=Spread(_draw_log_uniform(rng, 6, 25), 1, log_normal=True),
        mean_link_delay=1.2 * delay_spread,
        min_link_delay=0,
        power_decay=2.5 / delay_spread,
        shadowing=3,
        los_range=1000 if rng.random() < 0.25 else 0,
        los_power=Spread(3, 4, log_normal=True),
        sector_fraction=_draw_log_uniform(rng, 0.04, 0.3),
        local_power=0,
    )


def _draw_scenario(rng: Generator) -> tuple[Scenario, float]:
    """Return a scenario, and an NMSE in dB that is typical for it."""
    kind = ("outdoor", "urban", "indoor")[rng.choice(3, p=[0.47, 0.43, 0.1])]
    scenario = _draw_urban_scenario(rng) if kind == "urban" else SCENARIOS[kind]
    # The maximum Doppler shift is in cycles per slot.
    doppler_range, mean_nmse_db, nmse_deviation_db = {
        "outdoor": ((0.02, 0.07), -17, 3),
        "urban": ((0.08, 0.45), -15, 3),
        "indoor": ((3e-4, 3e-3), -30, 6),
    }[kind]
    if rng.random() < _ODD_SHAPE_FRACTION:
        doppler_range = (0.002, 0.5)
        scenario = replace(
            scenario,
            carrier=scenario.carrier * _draw_log_uniform(rng, 0.7, 5),
            bandwidth=_draw_log_uniform(rng, 5e6, 40e6),
            delays=int(rng.choice([8, 13, 16, 32, 48, 64])),
            antennas=int(rng.choice([1, 2, 4, 8, 16, 32, 64])),
        )
    wavelength = SPEED_OF_LIGHT / scenario.carrier
    speed = _draw_log_uniform(rng, *doppler_range) * wavelength / scenario.interval
    return replace(scenario, speed=speed), rng.normal(mean_nmse_db, nmse_deviation_db)


def _apply_random_offsets(rng: Generator, h: Complex) -> Complex:
    """Give each slot a random gain, phase and timing, as real radios do."""
    turns, taps, gains = rng.random((3, len(h), 1, 1))
    ramp = np.arange(h.shape[1])[:, None] / h.shape[1] * rng.choice([0, 1, 1, 4])
    factors = np.exp(2j * np.pi * (turns + (taps - 0.5) * ramp)) * rng.choice([1, 2]) ** gains
    return np.fft.ifft(np.fft.fft(h, axis=1) * factors, axis=1)


def draw_options(rng: Generator, nmse_db: float) -> ConditionalOptions:
    """Return options with a target of about `nmse_db`, or occasionally a budget."""
    if rng.random() < _BUDGET_FRACTION:
        budget = int(_draw_log_uniform(rng, MIN_BUDGET_BITS, _MAX_BUDGET_BITS))
        return ConditionalOptions(budget=budget)
    return ConditionalOptions(nmse=min(max(nmse_db, MIN_NMSE_DB), _MAX_NMSE_DB))


def draw_random_episode(rng: Generator) -> Episode:
    """Return a (slot, delay, angle) sequence with random impairments, and a target."""
    scenario, nmse_db = _draw_scenario(rng)
    slot_count = int(rng.choice([10, 20, 30, 80], p=[0.35, 0.35, 0.15, 0.15]))
    trajectory = Trajectory(scenario, int(rng.integers(2**62)))
    h = trajectory.generate_slots(0, slot_count).astype(complex)
    h = np.roll(h, rng.integers(h.shape[2]), axis=2)
    if rng.random() < _HIGH_ACCURACY_FRACTION:
        nmse_db -= rng.uniform(5, 30)
        h = h[:10]
    if rng.random() < _ARRAY_ERROR_FRACTION:
        gain_error, phase_error, coupling = rng.random(3) * (1.5, 20, 0.15)
        response = draw_array_response(rng, h.shape[2], gain_error, phase_error, coupling)
        h = apply_array_response(h, response, DELAY_ANGLE)
    if rng.random() < _OFFSET_FRACTION:
        h = _apply_random_offsets(rng, h)
    powers = (abs(h) ** 2).mean(axis=(1, 2))
    noise = rng.standard_normal((*h.shape, 2)).view(complex)[..., 0] / np.sqrt(2)
    known_variances = None
    if rng.random() < _KNOWN_NOISE_FRACTION:
        known_variances = powers * 10 ** ((nmse_db + rng.uniform(-3, 19)) / 10)
        h = h + noise * np.sqrt(known_variances)[:, None, None]
    elif rng.random() < _UNKNOWN_NOISE_FRACTION:
        variances = powers * 10 ** ((nmse_db + rng.uniform(-12, 1)) / 10)
        h = h + noise * np.sqrt(variances)[:, None, None]
    return Episode(h, DELAY_ANGLE, draw_options(rng, nmse_db), known_variances)
