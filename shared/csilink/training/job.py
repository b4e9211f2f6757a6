"""One training run of any family, from its channels to a model file."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from csilink.arrays import LAYER_SUBBAND_PORT, SUBBAND_PORT
from csilink.channels.source import Source
from csilink.codecs.bundle import find_bundle
from csilink.codecs.registry import find_family, list_codec_names
from csilink.errors import ShapeError, SpecError
from csilink.evaluation import DEFAULT_SEQUENCE_COUNT, DEFAULT_SLOT_COUNT, ChannelLike, evaluate
from csilink.results import Results
from csilink.spec import format_spec, parse_spec
from csilink.training.data import TrainingData, open_training_data
from csilink.training.request import (
    REQUIRED_OPTIONS_KEY,
    CheckpointConfig,
    TrainingRequest,
    TrainingSettings,
)
from csilink.training.splits import count_sequences

DEFAULT_CHANNEL = "outdoor"


@dataclass(frozen=True)
class TrainedModel:
    """The specs of the codecs that a new model serves, and the data that it was trained from."""

    specs: list[str]
    data: TrainingData
    seed: int

    def evaluate_test_split(self) -> Results | None:
        """Evaluate the codecs on the test split, or return None if that is empty."""
        count = count_sequences(self.data.splits.test, None, DEFAULT_SEQUENCE_COUNT)
        if not count:
            return None
        source = self.data.channel_splits.test
        options = self.data.quantity_options
        return evaluate(self.specs, source, count=count, seed=self.seed, workers=1, **options)


def compute_run_key(source: Source, settings: TrainingSettings, *identity: object) -> str:
    """Hash the content of `source`, `settings` without the device, and JSON values."""
    values = [settings.model_dump(exclude={"device"}), source.shape, source.axes, *identity]
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
    if content_hash := source.compute_content_hash():
        digest.update(content_hash.encode())
    else:  # a generator's content is represented by its first drop
        slot_count = source.resolve_slot_count(settings.slots, DEFAULT_SLOT_COUNT)
        for drop in range(source.drops or 1):
            for block in source.blocks(drop, settings.seed, slot_count):
                digest.update(block.tobytes())
    return digest.hexdigest()


def train_model(
    spec: str,
    out: Path,
    settings: TrainingSettings,
    channel: ChannelLike | None = None,
    *,
    ratios: Sequence[int] = (),
    start: str | None = None,
    command_line: str = "",
    **options: Any,
) -> TrainedModel:
    """Call the training hook of the family that `spec` names, and write the model to `out`.

    Args:
        spec: The codec. Its `model=` takes the place of `start`.
        out: The model file. Checkpoints stay in `<out>.checkpoint` until it is written.
        settings: Step counts, the seed and the device.
        channel: The source. Without one, the hook gets `outdoor` or makes its own channels.
        ratios: Values of the option `ratio`, if the model is to serve several.
        start: A shipped model or a file to start from.
        command_line: Stored in the model, after the commands that made `start`.
        **options: Those of `open_training_data`.
    """
    name, values = parse_spec(spec)
    family = find_family(name)
    if family.train is None:
        trainable = ", ".join(other for other in list_codec_names() if find_family(other).train)
        raise SpecError(f"{name} is not trained; choose from {trainable}")
    train = family.load_training_hook()
    start = values.pop("model", start)
    start_bundle = find_bundle(family.start_family or name, start) if start else None
    is_default_channel = channel is None
    data = open_training_data(
        DEFAULT_CHANNEL if channel is None else channel, options, settings.count, [spec]
    )
    source = data.splits.train
    if source.axes not in family.axes and not (
        source.axes == LAYER_SUBBAND_PORT and SUBBAND_PORT in family.axes
    ):
        supported = " or ".join(" x ".join(axes) for axes in family.axes)
        raise ShapeError(f"{name} codes {supported}, not {' x '.join(source.axes)}")
    variants = tuple(
        family.options.read(name, {**values, **overrides}).for_axes(source.axes)
        for overrides in [{"ratio": ratio} for ratio in sorted(set(ratios))] or [{}]
    )
    variant_values = [variant.model_dump(mode="json", exclude_none=True) for variant in variants]
    start_fingerprint = start_bundle and start_bundle.fingerprint
    run_key = compute_run_key(
        source, settings, name, variant_values, is_default_channel, start_fingerprint
    )
    checkpoints = CheckpointConfig(out.with_name(f"{out.name}.checkpoint"), run_key, command_line)
    request = TrainingRequest(
        family=name,
        variants=variants,
        settings=settings,
        splits=data.splits,
        channel_splits=data.channel_splits,
        is_default_channel=is_default_channel,
        start=start_bundle,
        checkpoints=checkpoints,
    )

    bundle = train(request)
    commands = [start_bundle.provenance.get("commands", "")] if start_bundle else []
    provenance = {**bundle.provenance, "commands": "\n".join([*commands, command_line])}
    replace(bundle, provenance=provenance).save(out)
    shutil.rmtree(checkpoints.directory, ignore_errors=True)

    overrides = json.loads(provenance.get(REQUIRED_OPTIONS_KEY, "{}")) | {"model": out}
    specs = [format_spec(name, variant | overrides) for variant in variant_values]
    return TrainedModel(specs, data, settings.seed)
