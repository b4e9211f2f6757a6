"""Options that several commands take."""

from typing import Annotated

import typer
from typer import Option

_SPEC = "NAME[:key=value,...]; see `csilink codecs`."

Spec = Annotated[str, Option(metavar="SPEC", help=_SPEC)]
Specs = Annotated[list[str] | None, Option(metavar="SPEC", help=f"{_SPEC} Give one or more.")]
MoreSpecs = Annotated[list[str] | None, typer.Argument(metavar="[SPEC]...", hidden=True)]
Count = Annotated[
    int | None, Option(min=1, max=1_000_000, metavar="N", help="Number of sequences.")
]
Slots = Annotated[
    int | None, Option(min=1, metavar="N", help="Maximum number of slots in each sequence.")
]
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, metavar="N", help="Seed of channels, noise and losses.")
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Force = Annotated[bool, Option("--force", help="Replace existing output.")]
Workers = Annotated[
    int | None, Option(min=1, metavar="N", help="Local processes; by default one for each core.")
]
Device = Annotated[str, Option(help="For training: cpu, cuda, or another torch device.")]
Token = Annotated[str | None, Option(help="The secret that UEs and browsers must present.")]


def join_specs(option_specs: list[str] | None, argument_specs: list[str] | None) -> list[str]:
    """Return the specs of `--codec A B ...`, whose first is an option and the rest arguments."""
    return [*(option_specs or []), *(argument_specs or [])] or ["conditional"]
