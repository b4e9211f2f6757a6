"""The `eval` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from csilink_lab.cli import options as o
from csilink_lab.cli.pipeline_options import PipelineOptions
from csilink_lab.cli.source_options import Channel, FileOptions


def evaluate(
    more_codecs: o.MoreSpecs = None,
    codec: o.Specs = None,
    channel: Channel = "outdoor",
    file_options: FileOptions = FileOptions(),
    count: o.Count = None,
    slots: o.Slots = None,
    seed: o.Seed = 0,
    pipeline_options: PipelineOptions = PipelineOptions(),
    per_slot: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Also write a row for each codec and slot.")
    ] = None,
    force: o.Force = False,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Measure codecs offline.

    By default it takes a whole file, or 100 generated sequences of 10 slots.
    """
    from csilink.comparison.tables import write_csv
    from csilink.evaluation import prepare_evaluation
    from csilink.output import check_output
    from csilink_lab.console import create_progress_bar
    from csilink_lab.summary import describe_noise_floor, print_summary

    if per_slot:
        check_output(per_slot, ".csv", force, "per_slot")
    evaluation = prepare_evaluation(
        o.join_specs(codec, more_codecs),
        channel,
        count=count,
        slots=slots,
        seed=seed,
        **file_options.get_given_values(),
        **pipeline_options.get_given_values(),
    )
    if note := describe_noise_floor(evaluation):
        print(note, file=sys.stderr)
    with create_progress_bar(transient=True) as bar:
        task = bar.add_task("sequences", total=len(evaluation.sequences))
        results = evaluation.run(bool(per_slot), workers, lambda n: bar.advance(task, n))
    if per_slot:
        write_csv(per_slot, list(results.iterate_slot_rows()))
    rows = results.get_summary_rows()
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print_summary(rows)
