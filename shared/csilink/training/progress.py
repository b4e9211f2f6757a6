"""Progress bars."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def create_progress_bar(*, transient: bool = False) -> Progress:
    """A progress bar on standard error. A transient one shows only on a terminal."""
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=transient,
        disable=transient and not console.is_terminal,
        refresh_per_second=2,
    )
