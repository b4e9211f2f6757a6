"""The figure of `csilink inspect --picture`."""

from pathlib import Path

import numpy as np

from csilink.comparison.style import create_figure, cycle_line_styles, set_log_ticks
from csilink_lab.inspection.sample import Sample

_RANGE_DB = 40


def plot_sample(sample: Sample, path: Path) -> None:
    """Draw the first slot, the sparsity and, if there is one, the correlation in time."""
    style = next(cycle_line_styles())
    with create_figure(1, 3 if sample.lags else 2, path) as (figure, [panels]):
        slot_panel, sparsity_panel = panels[:2]
        power_db = 20 * np.log10(abs(sample.angular_delay[0, 0]) + 1e-10)
        image = slot_panel.imshow(
            power_db, vmin=power_db.max() - _RANGE_DB, aspect="auto", interpolation="nearest"
        )
        slot_panel.set(title="First slot", xlabel="Angle (bin)", ylabel="Delay (tap)")
        slot_panel.grid(False)
        figure.colorbar(image, label="Fraction of the power (dB)")

        nmse_db = sample.compute_truncation_nmse_db()
        sparsity_panel.plot(range(1, len(nmse_db)), nmse_db[1:], color=style["color"])
        sparsity_panel.set(
            title="Sparsity",
            xlabel="Largest entries kept",
            ylabel="NMSE (dB)",
            ylim=(-_RANGE_DB, 0),
        )
        set_log_ticks(sparsity_panel)

        if sample.lags:
            panels[2].plot(
                sample.lags, [*sample.compute_correlation_magnitudes().values()], **style
            )
            panels[2].set(
                title="Correlation", xlabel="Lag (slots)", ylabel="Mean magnitude", ylim=(0, 1.02)
            )
