"""The `csilink` command."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from csilink_lab.cli import channels, codecs, efficiency, evaluate, live, paper, sweep, train
from csilink_lab.cli.groups import expand_option_groups
from csilink_lab.cli.interrupts import INTERRUPTED_STATUS, install_interrupt_handler
from csilink_lab.cli.messages import format_flags

app = typer.Typer(
    help="Simulate massive-MIMO CSI feedback end to end, with real bits and lost reports.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": live.demo,
    "gnb": live.gnb,
    "ue": live.ue,
    "backup": live.backup,
    "eval": evaluate.evaluate,
    "generate": channels.generate,
    "inspect": channels.inspect,
    "codecs": codecs.codecs,
    "train": train.train,
    "sweep": sweep.sweep,
    "efficiency": efficiency.efficiency,
    "entropy": paper.entropy,
    "reproduce": paper.reproduce,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(expand_option_groups(_command))


@app.callback(invoke_without_command=True)
def _run_root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib.metadata import version as get_version

        print(f"csilink {get_version('csilink')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _skip_final_collections() -> None:
    """Exit up to a second sooner, unless torch has loaded triton, which would report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run a command. Invalid input gives one line and exit status 2, and Ctrl-C status 130."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are too small for threads
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("csilink").setLevel(logging.INFO)
    atexit.register(_skip_final_collections)
    interrupted = install_interrupt_handler()
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        for option in command.params:
            if option.opts[0].startswith("--"):
                option.envvar = f"CSILINK_{option.opts[0][2:].upper().replace('-', '_')}"
    try:
        sys.exit(group.main(prog_name="csilink", standalone_mode=False))
    except typer.Abort, KeyboardInterrupt:
        sys.exit(INTERRUPTED_STATUS)
    except Exception as error:
        if interrupted.is_set():  # numba and others wrap a KeyboardInterrupt in their own errors
            sys.exit(INTERRUPTED_STATUS)
        from csilink.errors import CsilinkError

        if isinstance(error, CsilinkError):
            message = format_flags(str(error))
        elif isinstance(error, typer.TyperException):
            message = f"{error.format_message()} See --help."
        else:
            raise
        print(f"csilink: {' '.join(message.splitlines())}", file=sys.stderr)
        sys.exit(2)
