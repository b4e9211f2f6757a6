"""Runs the experiments, and writes each one's table and plot, and a report of them all."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from csilink.codecs.autoencoders.quantizer import FLOAT_BITS
from csilink.comparison.style import create_figure, cycle_line_styles
from csilink.comparison.tables import format_markdown_table, write_csv
from csilink.errors import SpecError, format_parameter
from csilink.output import write_atomically
from csilink_lab.reproduction.experiments import (
    EXPERIMENTS,
    NOT_TRAINED,
    UNDERTRAINED,
    UNSHIPPED_MODELS,
    Experiment,
    Row,
)
from csilink_lab.reproduction.models import ModelEvaluator

_AXIS_LABELS = {
    "nmse_db": "NMSE (dB)",
    "validation_db": "Validation NMSE (dB)",
    "matrices": "Matrices seen in training",
    "entropy_bits": "Entropy (bits per real element)",
    "ratio": "Compression ratio",
    "depth": "LSTM layers",
    "mflops": "MFLOPs",
}
_PREFACE = """# The MarkovNet paper, reproduced

Each scenario has {count} generated sequences of ten slots, with seed {seed}. The published figures
come from another draw, and average the slots' dB values, as `mean_of_slots_db` does. `matrices`
counts those seen in training. Draw no conclusion from a model that is marked as undertrained.
`csilink reproduce --train` makes the models that are marked as not trained.
"""


def train_missing_models(out: Path, name_filter: str, steps: int | None, device: str) -> None:
    """Train the models that are not shipped, if their name contains `name_filter`."""
    models = [model for model in UNSHIPPED_MODELS if name_filter in model.name]
    if not models:
        raise SpecError(
            f"{format_parameter('only', name_filter)} matches no model; they have names like "
            f"{UNSHIPPED_MODELS[0].name}"
        )
    for model in models:
        model.train_if_missing(out / "models", steps, device)


def run_experiments(out: Path, count: int, seed: int) -> Iterator[Path]:
    """Write the results into the directory `out`, and yield each table's path in turn."""
    evaluator = ModelEvaluator(out / "models", count, seed)
    sections = [_PREFACE.format(count=count, seed=seed)]
    for experiment in EXPERIMENTS:
        name = experiment.name
        if not (rows := list(experiment.generate_rows(evaluator))):
            continue
        write_csv(out / f"{name}.csv", rows)
        plot_experiment(experiment, rows, out / f"{name}.png", out / f"{name}.pdf")
        sections += [f"## {experiment.title}\n", f"![]({name}.png)\n", format_markdown_table(rows)]
        yield out / f"{name}.csv"
    with write_atomically(out / "report.md") as file:
        file.write("\n".join(sections).encode())
    yield out / "report.md"


def plot_experiment(experiment: Experiment, rows: list[Row], *paths: Path) -> None:
    """Plot `rows` into each of `paths`. Published values are dashed."""
    panels = _group_rows(rows, experiment.panels)
    styles = dict(zip(_group_rows(rows, experiment.lines), cycle_line_styles(), strict=False))
    categories = list(dict.fromkeys(row[experiment.x] for row in rows))
    handles: dict[str, Line2D] = {}
    column_count = min(len(panels), 3 if len(panels) > 4 else 2)
    row_count = math.ceil(len(panels) / column_count)
    with create_figure(row_count, column_count, *paths) as (figure, grid):
        for axes, (title, panel_rows) in zip(grid.flat, panels.items(), strict=False):
            for name, line_rows in _group_rows(panel_rows, experiment.lines).items():
                x = [row[experiment.x] for row in line_rows]
                if experiment.is_categorical:
                    x = list(map(categories.index, x))
                measured = np.array([row[experiment.y] for row in line_rows], float)
                published = np.array([row.get(experiment.published_y) for row in line_rows], float)
                if np.isfinite(measured).any():
                    is_undertrained = any(row.get("note") == UNDERTRAINED for row in line_rows)
                    is_codec_line = experiment.lines == ("codec",)
                    label = f"{name}, {UNDERTRAINED}" if is_undertrained and is_codec_line else name
                    [handles[label]] = axes.plot(x, measured, **styles[name])
                if np.isfinite(published).any():
                    style = styles[name] | {"linestyle": "--", "markerfacecolor": "none"}
                    [handles[f"{name}, published"]] = axes.plot(x, published, **style)
            notes = {row.get("note") for row in panel_rows}
            if notes <= {NOT_TRAINED, UNDERTRAINED}:
                title += f" ({UNDERTRAINED if UNDERTRAINED in notes else NOT_TRAINED})"
            axes.set_title(title)
            _format_axes(axes, experiment, categories)
        for axes in grid.flat[len(panels) :]:
            axes.remove()
        figure.suptitle(experiment.title)
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=column_count + 1)


def _format_axes(axes: Axes, experiment: Experiment, categories: list[object]) -> None:
    axes.set_xlabel(_AXIS_LABELS.get(experiment.x, experiment.x.capitalize()))
    axes.set_ylabel(_AXIS_LABELS.get(experiment.y, experiment.y.capitalize()))
    if experiment.is_categorical:
        axes.set_xlim(-0.3, len(categories) - 0.7)
        axes.set_xticks(range(len(categories)), map(str, categories))
    else:
        axes.xaxis.set_major_formatter(EngFormatter())
    if experiment.y == "parameters":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(EngFormatter())
    if not axes.lines:
        axes.set_yticks([])


def _group_rows(rows: list[Row], columns: tuple[str, ...]) -> dict[str, list[Row]]:
    """Group `rows` by their values in `columns`, formatted as a label."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        bits_template = "floats" if row.get("bits") == FLOAT_BITS else "{} bits"
        templates = {"ratio": "ratio {}", "bits": bits_template}
        label = ", ".join(templates.get(column, "{}").format(row[column]) for column in columns)
        groups.setdefault(label, []).append(row)
    return groups
