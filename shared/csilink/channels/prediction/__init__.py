"""The UE's prediction of H, for the slots in which its report will be used."""

from collections.abc import Callable

from csilink.arrays import Axes
from csilink.channels.prediction.base import Prediction, Predictor

__all__ = ["PREDICTORS", "Prediction", "Predictor"]


def _create_autoregressive_predictor(axes: Axes, null_subcarriers: tuple[int, ...]) -> Predictor:
    # Imported on first use, because numba takes a third of a second to load.
    from csilink.channels.prediction.autoregressive import AutoregressivePredictor

    return AutoregressivePredictor(axes, null_subcarriers)


# Each takes the axes of the source's matrices, and its null subcarriers.
PREDICTORS: dict[str, Callable[[Axes, tuple[int, ...]], Predictor]] = {
    "ar": _create_autoregressive_predictor
}
