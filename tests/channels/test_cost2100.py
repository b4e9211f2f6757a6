"""The generator and the transforms, against physics and the official COST 2100's statistics."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.channels.cost2100.clusters import Clusters
from csilink.channels.cost2100.path_sum import sum_paths
from csilink.channels.cost2100.scenarios import SCENARIOS, SPEED_OF_LIGHT
from csilink.channels.cost2100.trajectory import Trajectory
from csilink.channels.transforms import to_angular_delay, to_frequency
from harness import compute_nmse, generate_channels, to_mean_db


@pytest.mark.parametrize(
    ("scenario", "temporal", "sparsity", "median_delay"),
    [("outdoor", -15.5, [-7.1, -12.7, -21.3], 12), ("indoor", -49.2, [-9.2, -15.6, -26.5], 1)],
)
def test_statistics_match_the_official_model(scenario, temporal, sparsity, median_delay):
    h = generate_channels(scenario, 300, 10).astype(complex)
    h /= np.linalg.norm(h.reshape(len(h), -1), axis=1)[:, None, None, None]
    gamma = np.vdot(h[:, :-1], h[:, 1:]).real / np.vdot(h[:, :-1], h[:, :-1]).real
    assert to_mean_db(compute_nmse(h[:, 1:], gamma * h[:, :-1])) == pytest.approx(temporal, abs=1.5)
    power = abs(h) ** 2 / (abs(h) ** 2).sum((2, 3), keepdims=True)
    ranked = np.sort(power.reshape(-1, 1024))
    assert [to_mean_db(ranked[:, :-n].sum(1)) for n in (16, 64, 256)] == pytest.approx(
        sparsity, abs=1.5
    )
    assert abs(np.searchsorted(power.sum(3).mean((0, 1)).cumsum(), 0.5) - median_delay) <= 1


def test_slot_depends_only_on_seed_and_index():
    whole = Trajectory(SCENARIOS["outdoor"], 3).generate_slots(0, 100)
    assert (
        compute_nmse(whole[45:80], Trajectory(SCENARIOS["outdoor"], 3).generate_slots(45, 35)).max()
        < 1e-10
    )
    assert compute_nmse(whole[0], Trajectory(SCENARIOS["outdoor"], 4).generate_slots(0, 1)[0]) > 0.1


def test_trajectory_is_continuous_and_endless():
    """At 700 m, it crosses many visibility regions and reflects at the area's edge."""
    trajectory = Trajectory(SCENARIOS["outdoor"], 1)
    for h in (trajectory.generate_slots(0, 20_000), trajectory.generate_slots(10**9, 100)):
        assert compute_nmse(h[1:], h[:-1]).max() < 0.5  # a jump would give about 2


def test_change_follows_the_distance_travelled():
    double_speed = generate_channels("outdoor:speed=1.8", 2, 5)
    double_interval = generate_channels("outdoor:interval=80", 2, 5)
    assert compute_nmse(double_speed, double_interval).max() < 1e-8
    static = Trajectory(replace(SCENARIOS["outdoor"], speed=0), 0).generate_slots(0, 3)
    assert compute_nmse(static[0], static[2]) < 1e-12


@given(
    seed=st.integers(0, 2**32),
    sizes=st.sampled_from([(32, 1024, 32), (32, 32, 64), (5, 7, 3), (1, 1, 1)]),
    is_on_grid=st.booleans(),
)
def test_path_sum_equals_the_dft_of_the_frequency_response(seed, sizes, is_on_grid):
    delay_count, subcarrier_count, antenna_count = sizes
    scenario = replace(
        SCENARIOS["outdoor"],
        delays=delay_count,
        subcarriers=subcarrier_count,
        antennas=antenna_count,
    )
    rng = np.random.default_rng(seed)
    taps = rng.uniform(0, delay_count, 6) + subcarrier_count * rng.integers(0, 2, 6)
    sines = rng.uniform(-1, 1, 6)
    if is_on_grid:
        taps = np.floor(taps)
        sines = np.round(sines)
    lengths = taps * SPEED_OF_LIGHT / scenario.bandwidth
    gains = rng.normal(size=6) + 1j * rng.normal(size=6)
    clusters = Clusters(
        departure_sines=sines.reshape(2, 3),
        fixed_lengths=lengths.reshape(2, 3),
        last_scatterers=np.zeros((2, 3), complex),
        gains=gains.reshape(2, 3),
        centres=np.zeros(2, complex),
        centre_lengths=np.zeros(2),
        power_decays=np.zeros(2),
    )
    [h] = sum_paths(scenario, clusters, np.zeros(1, complex), np.ones((1, 2)), np.zeros(1))

    frequencies = (
        scenario.carrier + np.arange(subcarrier_count) / subcarrier_count * scenario.bandwidth
    )
    by_subcarrier = np.exp(-2j * np.pi * np.outer(frequencies, lengths / SPEED_OF_LIGHT))
    by_antenna = np.exp(-1j * np.pi * np.outer(sines, np.arange(antenna_count)))
    expected = np.fft.ifft2(by_subcarrier * gains @ by_antenna)[:delay_count]
    np.testing.assert_allclose(h, expected, atol=1e-4)


def test_seeds_above_32_bits_share_no_drop_with_smaller_ones():
    small = generate_channels("indoor", 4, 1, seed=0)
    for seed in (2**32, 2**33):
        large = generate_channels("indoor", 4, 1, seed=seed)
        assert compute_nmse(small[:, None], large[None]).min() > 0.1


def test_transform_is_unitary_and_invertible():
    h = generate_channels("outdoor", 1, 2).astype(complex)
    response = to_frequency(h, 1024)
    assert response.shape == (1, 2, 1024, 32)
    assert np.linalg.norm(response) == pytest.approx(np.linalg.norm(h))
    np.testing.assert_allclose(to_angular_delay(response, 32), h, atol=1e-12)
