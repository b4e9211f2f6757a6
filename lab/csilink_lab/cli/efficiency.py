"""The `efficiency` command."""

import json
from typing import Annotated

from typer import Option

from csilink_lab.cli import options as o
from csilink_lab.cli.pipeline_options import PipelineOptions
from csilink_lab.cli.source_options import Channel, FileOptions


def efficiency(
    more_codecs: o.MoreSpecs = None,
    codec: o.Specs = None,
    channel: Channel = "outdoor",
    file_options: FileOptions = FileOptions(),
    users: Annotated[int, Option(min=1, max=32, metavar="N", help="UEs served at once.")] = 4,
    count: o.Count = None,
    slots: o.Slots = None,
    seed: o.Seed = 0,
    pipeline_options: PipelineOptions = PipelineOptions(),
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Compare the downlink's spectral efficiency with that of perfect CSI.

    --count is the number of UEs. By default it takes a whole file, or 10 groups for 30 slots.
    """
    from csilink.channels.catalog import open_source
    from csilink_lab.console import create_progress_bar, print_table
    from csilink_lab.efficiency import prepare_study
    from csilink_lab.summary import format_settings

    study = prepare_study(
        o.join_specs(codec, more_codecs),
        open_source(channel, **file_options.get_given_values()),
        pipeline_options.get_given_values(),
        users=users,
        count=count,
        slots=slots,
        seed=seed,
        file_options=file_options.get_given_values(),
    )
    with create_progress_bar(transient=True) as bar:
        task = bar.add_task("groups", total=len(study.groups))
        rows = study.run(workers, lambda: bar.advance(task))
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    headings = {
        "codec": "feedback",
        "quantity": "quantity",
        "payload_bits": "bits per slot",
        "uci_bits": "UCI bits",
        "most_bits": "largest",
        "single_user": "one user (bit/s/Hz)",
        "multi_user": f"{users} users (bit/s/Hz)",
    }
    print_table(list(headings.values()), ([row[name] for name in headings] for row in rows))
    print(format_settings(rows[0]["settings"]))
    if zero_count := rows[0]["zero_sequences"]:
        print(f"left out: {zero_count} UE(s) with an all-zero channel")
