"""Commands for the experiments of the MarkovNet paper."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from csilink_lab.cli import options as o
from csilink_lab.cli.source_options import Channel, FileOptions


def entropy(
    channel: Channel = "outdoor",
    file_options: FileOptions = FileOptions(),
    count: o.Count = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Estimate entropy, alone and given an earlier slot.

    It is per real element, after the paper's 14-bit quantizer. By default it takes a whole file,
    or 10,000 generated sequences. A file that states no interval is taken as 40 ms per slot.
    """
    from csilink.comparison.tables import format_cell
    from csilink_lab.console import print_table
    from csilink_lab.reproduction.entropy import estimate_channel_entropy

    result = estimate_channel_entropy(file_options.open_source(channel), count, seed)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    rows = [
        ("none" if row["interval_ms"] is None else f"{row['interval_ms']:g} ms", row["bits"])
        for row in result["entropy"]
    ]
    print_table(("history", "bits per element"), rows)
    print(
        f"from {result['samples']} samples of {result['sequences']} sequences; "
        f"the quantizer's NMSE is {format_cell(result['quantizer_nmse_db'])} dB"
    )


def reproduce(
    out: Annotated[Path, Option(metavar="DIRECTORY", help="For tables, plots and models.")] = Path(
        "reproduction"
    ),
    count: Annotated[
        int, Option(min=1, max=5000, metavar="N", help="Sequences of each scenario.")
    ] = 100,
    seed: o.Seed = 0,
    train: Annotated[
        bool, Option("--train", help="First train the 12 CsiNet-LSTMs, which takes hours.")
    ] = False,
    only: Annotated[
        str, Option(metavar="TEXT", help="Train only names that contain it: outdoor-ratio4.")
    ] = "",
    steps: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Optimizer steps for each; by default 20 minutes."),
    ] = None,
    device: o.Device = "cpu",
) -> None:
    """Run the paper's experiments, into tables and plots.

    Repeat the command to resume its training.
    """
    from csilink_lab.reproduction.reproduce import run_experiments, train_missing_models

    if train or only or steps:
        train_missing_models(out, only, steps, device)
    for path in run_experiments(out, count, seed):
        print(f"wrote {path}", flush=True)
