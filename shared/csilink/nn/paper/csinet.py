"""The training hooks of the codecs that code each slot independently."""

from csilink.codecs.autoencoders.architecture import (
    CSINET,
    CSINET_PRO,
    OUTPUT_RANGE,
    Architecture,
    format_single_slot_name,
)
from csilink.codecs.bundle import Bundle
from csilink.nn.paper.trainer import DEFAULT_SINGLE_SLOT_STEPS, PaperTrainer
from csilink.training.request import TrainingRequest

_MAX_RANGE_FRACTION = 0.8  # of the output range, that the largest entry reaches at a fixed scale


def train_csinet(request: TrainingRequest, architecture: Architecture = CSINET) -> Bundle:
    """Train one network for each variant's ratio and normalisation."""
    request.check_settings("steps", "batch", "schedule")
    trainer = PaperTrainer(request, architecture, DEFAULT_SINGLE_SLOT_STEPS)
    for options in request.variants:
        fixed_scale = None
        if not options.spherical:
            peak = max(abs(h).max() * level for h, level in zip(*trainer.training_set, strict=True))
            default_scale = float(peak) / OUTPUT_RANGE / _MAX_RANGE_FRACTION
            fixed_scale = trainer.settings.setdefault("scale", default_scale)
        name = format_single_slot_name(options.ratio, options.spherical)
        network, task = trainer.fit_single_slot_network(
            name, options.ratio, trainer.schedule.steps, fixed_scale
        )
        trainer.store_networks(task, {name: network})
    return trainer.build_bundle()


def train_csinet_pro(request: TrainingRequest) -> Bundle:
    """As `train_csinet`, for CsiNet Pro."""
    return train_csinet(request, CSINET_PRO)
