"""The built-in sources' array errors have the stated statistics, and leave the paths alone."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from csilink import SpecError, open_source
from csilink.channels.array_errors import draw_array_response
from csilink.csi.panel import Panel
from harness import generate_channels


def measure_antenna_gains(settings, seed):
    """Each antenna's gain relative to the ideal array's, as (sequence, slot, antenna)."""
    ideal, impaired = (
        np.fft.fft(generate_channels(source, 30, 2, seed))
        for source in ("outdoor", f"outdoor:{settings}")
    )
    return (ideal.conj() * impaired).sum(axis=2) / (abs(ideal) ** 2).sum(axis=2)


def test_gain_and_phase_errors_are_drawn_once_for_each_drop():
    gains = measure_antenna_gains("gain_error=1,phase_error=10", seed=0)
    assert_allclose(gains[:, 0], gains[:, 1], atol=1e-4)
    assert np.std(20 * np.log10(abs(gains)), axis=0).mean() == pytest.approx(1, rel=0.1)
    assert np.std(np.angle(gains, deg=True), axis=0).mean() == pytest.approx(10, rel=0.1)


def test_array_seed_fixes_one_array_for_all_drops_and_seeds():
    site, same_site, other_site = (
        measure_antenna_gains(f"phase_error=1000,array_seed={array_seed}", seed)
        for array_seed, seed in ((7, 0), (7, 1), (8, 0))
    )
    assert_allclose(same_site, np.broadcast_to(site[0, 0], site.shape), atol=1e-4)
    assert abs((other_site[0, 0] / site[0, 0]).mean()) < 0.5


def test_coupling_falls_with_distance_and_keeps_polarisations_apart():
    rng = np.random.default_rng(0)
    line = draw_array_response(rng, 4, coupling=0.2)
    assert_allclose(abs(line[0]), [1, 0.2, 0.1, 0.2 / 3])
    assert_allclose(line, line.T)
    panel = draw_array_response(rng, Panel(4, 2), coupling=0.2)
    assert_allclose(abs(panel[0, :3]), [1, 0.2 * 0.5 / 3.2, 0.2])
    assert not panel[:8, 8:].any()


@pytest.mark.parametrize(
    ("settings", "message"), [("coupling=-20", "0.1 is -20 dB"), ("array_seed=1", "no effect")]
)
def test_invalid_array_settings_name_their_cause(settings, message):
    with pytest.raises(SpecError, match=message):
        open_source(f"indoor:{settings}")


def test_content_hash_follows_the_resolved_settings():
    default, same, *others = (
        open_source(text).compute_content_hash()
        for text in ("outdoor", "outdoor:speed=0.9", "indoor:speed=0.9", "outdoor:coupling=0.1")
    )
    assert default == same
    assert len({default, *others}) == 3


def test_a_generated_source_survives_pickling():
    source = open_source("indoor:gain_error=2")
    copy = pickle.loads(pickle.dumps(source))
    assert_array_equal(list(copy.sequence(1, 2, 3)), list(source.sequence(1, 2, 3)))
