"""The `sweep` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from csilink_lab.cli import options as o
from csilink_lab.cli.groups import Plugins


def sweep(
    file: Annotated[Path, typer.Argument(help="The TOML file that describes the sweep.")],
    out: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="For the results; by default FILE's stem and -results."),
    ] = None,
    workers: o.Workers = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler to use instead.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Compute every point again, even if it is cached.")
    ] = False,
    plugin: Plugins = None,
) -> None:
    """Run a grid of evaluations into a CSV, plots and comparison tables.

    The grid is codecs x channels x intervals x options. Repeat the command to resume.
    """
    from csilink_lab.sweep.run import run_sweep

    paths = run_sweep(
        file,
        out or Path(f"{file.stem}-results"),
        workers=workers,
        scheduler=scheduler,
        plugins=plugin or (),
        force=force,
    )
    for path in paths:
        print(f"wrote {path}")
