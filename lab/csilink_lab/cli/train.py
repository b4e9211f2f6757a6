"""The `train` command."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from csilink_lab.cli import options as o
from csilink_lab.cli.groups import OptionGroup, Plugins
from csilink_lab.cli.messages import format_flag
from csilink_lab.cli.pipeline_options import QuantityOptions
from csilink_lab.cli.source_options import FileOptions, OptionalChannel


@dataclass(frozen=True)
class TrainingOptions(OptionGroup):
    """The fields of `csilink.training.request.TrainingSettings`."""

    count: o.Count = None
    slots: o.Slots = None
    steps: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Optimizer steps for each network; by default minutes."),
    ] = None
    key_steps: Annotated[
        int | None, Option(min=0, metavar="N", help="Steps for the key network, if different.")
    ] = None
    batch: Annotated[
        int | None,
        Option(min=1, max=4096, metavar="N", help="Matrices in a step: 32, or try 256 on a GPU."),
    ] = None
    learning_rate: Annotated[
        float | None, Option(min=0, metavar="RATE", help="Peak learning rate, for a plugin.")
    ] = None
    schedule: Annotated[
        Literal["quick", "paper"] | None,
        Option(help="paper is plain Adam, batches of 200, and a network for each slot."),
    ] = None
    seed: o.Seed = 0
    device: o.Device = "cpu"


def format_train_command(options: Mapping[str, object]) -> str:
    """Format `options` as a command. A list repeats its flag, and None is left out."""
    flags = [
        format_flag(name, item)
        for name, value in options.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return " ".join(["csilink train", *flags])


def train(
    out: Annotated[Path, Option(metavar="FILE", help="The .safetensors model to write.")],
    codec: o.Spec = "markovnet",
    channel: OptionalChannel = None,
    file_options: FileOptions = FileOptions(),
    quantity_options: QuantityOptions = QuantityOptions(),
    ratio: Annotated[
        list[int] | None, Option(metavar="N", help="A ratio to train. It may be repeated.")
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="MODEL", help="A shipped model or file to start from.")
    ] = None,
    training_options: TrainingOptions = TrainingOptions(),
    force: o.Force = False,
    plugin: Plugins = None,
) -> None:
    """Train a model. Repeat the command to resume after an interrupt."""
    from csilink.output import check_output
    from csilink.training.job import train_model
    from csilink.training.request import TrainingSettings
    from csilink_lab.summary import print_summary

    check_output(out, ".safetensors", force)
    data_options = file_options.get_given_values() | quantity_options.get_given_values()
    training_values = training_options.get_given_values()
    # The model records file names without their directories, which are private to a machine.
    command_line = format_train_command(
        {
            "plugin": [path.name for path in plugin or []],
            "codec": codec,
            "channel": channel and Path(channel).name,
            **data_options,
            "ratio": ratio,
            "from": start and Path(start).name,
            **training_values,
        }
    )
    model = train_model(
        codec,
        out,
        TrainingSettings.read(None, training_values),
        channel,
        ratios=ratio or (),
        start=start,
        command_line=command_line,
        **data_options,
    )
    print(f"wrote {out}", flush=True)
    if results := model.evaluate_test_split():
        print(f"on {results.settings['count']} held-out sequences:")
        print_summary(results.get_summary_rows())
    else:
        print("not validated: the source has only one UE, so none could be held out")
