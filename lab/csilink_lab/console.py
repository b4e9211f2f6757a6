"""Terminal output that the commands share."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from csilink.comparison.tables import format_cell
from csilink.training.progress import create_progress_bar as create_progress_bar


def describe_size(sequences: int | None, slots: int | None) -> str:
    """Format the size of a source. None means that any number can be generated."""
    counts = ((sequences, "sequence"), (slots, "slot"))
    return " of ".join(f"{n or 'any number of'} {noun}{'s' * (n != 1)}" for n, noun in counts)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows as plain text, never as markup. None prints as a dash."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(format_cell(value)) for value in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table)
