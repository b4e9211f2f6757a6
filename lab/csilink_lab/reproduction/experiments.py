"""The paper's experiments. Each gives a table of measured and published values."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from csilink.channels.catalog import open_source
from csilink.codecs.autoencoders.architecture import KEY_RATIO, RATIOS
from csilink.codecs.autoencoders.quantizer import FLOAT_BITS
from csilink.metrics.accuracy import to_db
from csilink_lab.reproduction import published
from csilink_lab.reproduction.complexity import LSTM, MARKOVNETS, compute_complexity
from csilink_lab.reproduction.entropy import estimate_channel_entropy
from csilink_lab.reproduction.models import (
    MAX_DEPTH,
    SCENARIOS,
    Model,
    ModelEvaluator,
    ModelMetrics,
)

type Row = dict[str, Any]

NOT_TRAINED = "not trained"
UNDERTRAINED = "undertrained"
_MIN_TRAINING_FRACTION = 0.01  # of the paper's matrices; a CsiNet-LSTM with fewer is undertrained
_ENTROPY_SEQUENCES_PER_SEQUENCE = 50

_MODELS_BY_RATIO = [
    Model(scenario, family, ratio, MAX_DEPTH if family == LSTM else None)
    for scenario, family, ratio in product(SCENARIOS, (*MARKOVNETS, LSTM), RATIOS)
    if family != LSTM or ratio in published.NMSE[scenario, LSTM]
]
_MODELS_BY_DEPTH = [
    Model(scenario, LSTM, KEY_RATIO, depth)
    for scenario, depth in product(SCENARIOS, range(1, MAX_DEPTH + 1))
]
UNSHIPPED_MODELS = [
    model for model in dict.fromkeys(_MODELS_BY_DEPTH + _MODELS_BY_RATIO) if model.family == LSTM
]


def _compute_nmse_db(metrics: ModelMetrics | None) -> float | None:
    return metrics and to_db(metrics.nmse_by_slot.mean())


def _describe_model(model: Model) -> Row:
    return {"scenario": model.scenario, "codec": model.family, "ratio": model.ratio}


def _describe_training(model: Model, metrics: ModelMetrics | None) -> Row:
    published_matrices = published.MATRICES.get(model.family)
    note = ""
    if metrics is None:
        note = NOT_TRAINED
    elif model.family == LSTM:
        min_matrices = _MIN_TRAINING_FRACTION * published.MATRICES[LSTM]
        note = UNDERTRAINED if metrics.training_matrices < min_matrices else ""
    return {
        "minutes": metrics and metrics.training_minutes,
        "matrices": metrics and metrics.training_matrices,
        "published_matrices": published_matrices,
        "note": note,
    }


def _describe_accuracy(evaluator: ModelEvaluator, model: Model) -> Row:
    metrics = evaluator.get_metrics(model, FLOAT_BITS)
    published_db = published.NMSE.get((model.scenario, model.family), {}).get(model.ratio)
    return {
        "nmse_db": _compute_nmse_db(metrics),
        "mean_of_slots_db": metrics and float(np.mean(10 * np.log10(metrics.nmse_by_slot))),
        "published_db": published_db if model.depth in (None, MAX_DEPTH) else None,
    } | _describe_training(model, metrics)


def _generate_ratio_rows(evaluator: ModelEvaluator) -> Iterator[Row]:
    for model in _MODELS_BY_RATIO:
        yield _describe_model(model) | _describe_accuracy(evaluator, model)


def _generate_slot_rows(evaluator: ModelEvaluator) -> Iterator[Row]:
    for model in _MODELS_BY_RATIO:
        if metrics := evaluator.get_metrics(model, FLOAT_BITS):
            for slot, nmse in enumerate(metrics.nmse_by_slot, 1):
                yield _describe_model(model) | {"slot": slot, "nmse_db": to_db(nmse)}


def _generate_ablation_rows(evaluator: ModelEvaluator) -> Iterator[Row]:
    for (scenario, family), published_values in published.ABLATION.items():
        for spherical, published_db in zip((False, True), published_values, strict=True):
            model = Model(scenario, family, KEY_RATIO, spherical=spherical)
            metrics = evaluator.get_metrics(model, FLOAT_BITS)
            yield {
                **_describe_model(model),
                "normalisation": "spherical" if spherical else "fixed",
                "nmse_db": _compute_nmse_db(metrics),
                "published_db": published_db,
                **_describe_training(model, metrics),
            }


def _generate_depth_rows(evaluator: ModelEvaluator) -> Iterator[Row]:
    for model in _MODELS_BY_DEPTH:
        yield _describe_model(model) | {"depth": model.depth} | _describe_accuracy(evaluator, model)


def _generate_learning_curve_rows(evaluator: ModelEvaluator) -> Iterator[Row]:
    """Yield the curves that the bundles of ratio 4 record, with their stages end to end."""
    markovnets = [Model(scenario, "markovnet", KEY_RATIO) for scenario in SCENARIOS]
    for model in (*markovnets, *_MODELS_BY_DEPTH):
        bundle = model.find_bundle(evaluator.model_directory)
        curves = json.loads(bundle.provenance.get("curves", "{}")) if bundle else {}
        earlier_matrices = 0
        for stage in filter(curves.get, model.list_stages()):
            for matrices, training_db, validation_db in curves[stage]:
                yield {
                    "scenario": model.scenario,
                    "codec": f"{LSTM}:depth={model.depth}" if model.depth else model.family,
                    "stage": stage,
                    "matrices": earlier_matrices + matrices,
                    "training_db": training_db,
                    "validation_db": validation_db,
                }
            earlier_matrices += matrices


def _generate_quantization_rows(evaluator: ModelEvaluator) -> Iterator[Row]:
    for model, bits in product(_MODELS_BY_RATIO, (FLOAT_BITS, 6, 4)):
        metrics = evaluator.get_metrics(model, bits)
        yield {
            **_describe_model(model),
            "bits": bits,
            "payload_bits": metrics and metrics.payload_bits,
            "nmse_db": _compute_nmse_db(metrics),
            "note": _describe_training(model, metrics)["note"],
        }


def _generate_cost_rows(column: str, _evaluator: ModelEvaluator) -> Iterator[Row]:
    for family, ratio in product((*MARKOVNETS, LSTM), RATIOS):
        cost, cost_with_duplicate = compute_complexity(family, ratio)
        yield {
            "codec": family,
            "ratio": ratio,
            column: getattr(cost, column),
            "published": published.COSTS[column].get(family, {}).get(ratio),
            "with_duplicate_decoder": getattr(cost_with_duplicate, column),
        }


def _generate_entropy_rows(evaluator: ModelEvaluator) -> Iterator[Row]:
    count = _ENTROPY_SEQUENCES_PER_SEQUENCE * evaluator.count
    for scenario in SCENARIOS:
        result = estimate_channel_entropy(open_source(scenario), count, evaluator.seed)
        for row in result["entropy"]:
            interval = row["interval_ms"]
            yield {
                "scenario": scenario,
                "history": "none" if interval is None else f"{interval:g} ms",
                "entropy_bits": row["bits"],
                "published_bits": published.ENTROPY[scenario].get(interval),
                "quantizer_nmse_db": result["quantizer_nmse_db"],
            }


@dataclass(frozen=True)
class Experiment:
    """A table, and a plot of its columns `y` and `published_y` against `x`.

    Attributes:
        lines: The columns whose values distinguish the lines of a panel.
        panels: The columns whose values distinguish the panels.
        is_categorical: Whether the values of `x` are spaced equally.
    """

    name: str
    title: str
    generate_rows: Callable[[ModelEvaluator], Iterator[Row]]
    x: str
    lines: tuple[str, ...] = ("codec",)
    panels: tuple[str, ...] = ("scenario",)
    y: str = "nmse_db"
    published_y: str = "published_db"
    is_categorical: bool = True


_PANEL_PER_CODEC = ("codec", "scenario")
LEARNING_CURVES = Experiment(
    "training",
    "Learning curves at ratio 4, over ten slots",
    _generate_learning_curve_rows,
    "matrices",
    y="validation_db",
    is_categorical=False,
)
EXPERIMENTS = (
    Experiment(
        "ratio", "NMSE by ratio, over ten slots, with floats", _generate_ratio_rows, "ratio"
    ),
    Experiment(
        "slot",
        "NMSE by slot, with floats",
        _generate_slot_rows,
        "slot",
        ("ratio",),
        _PANEL_PER_CODEC,
    ),
    Experiment(
        "ablation", "Each slot alone, with floats", _generate_ablation_rows, "normalisation"
    ),
    Experiment("depth", "CsiNet-LSTM by depth, with floats", _generate_depth_rows, "depth"),
    LEARNING_CURVES,
    Experiment(
        "bits",
        "Floats against 6 and 4 bits",
        _generate_quantization_rows,
        "ratio",
        lines=("bits",),
        panels=_PANEL_PER_CODEC,
    ),
    *(
        Experiment(
            column,
            title,
            partial(_generate_cost_rows, column),
            "ratio",
            panels=(),
            y=column,
            published_y="published",
        )
        for column, title in (("parameters", "Parameters"), ("mflops", "Computation per slot"))
    ),
    Experiment(
        "entropy",
        "Entropy of an element, given an earlier slot",
        _generate_entropy_rows,
        "history",
        lines=("scenario",),
        panels=(),
        y="entropy_bits",
        published_y="published_bits",
    ),
)
