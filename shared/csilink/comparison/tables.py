"""Rows of results as CSV, Markdown and LaTeX. The first row's keys are the heading."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from csilink.output import write_atomically

type Rows = Sequence[Mapping[str, object]]

# An underscore inside a word and a bracket that opens no link have no meaning in Markdown.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after the \\ that ends a row, these two would be its arguments
        "*": "{*}",
    }
)
_MINUS_SIGN = re.compile(r"(?<![\w.-])-(?=\d)")


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8."""
    with write_atomically(path) as file:
        file.write(text.encode())


def write_csv(path: Path, rows: Rows) -> None:
    """Write `rows` as a CSV file, with numbers to six significant digits."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_format_csv_field, row.values()) for row in rows)
    write_text(path, text.getvalue())


def format_markdown_table(rows: Rows) -> str:
    """Format `rows` as a Markdown table, in which no text acts as markup."""
    heading, *body = ([escape_markdown(cell) for cell in line] for line in _format_lines(rows))
    lines = [heading, ["---"] * len(heading), *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_latex_table(rows: Rows, caption: str) -> str:
    """Format `rows` as a LaTeX table that needs no package, in which no text acts as markup."""
    heading, *body = (" & ".join(map(escape_latex, line)) + r" \\" for line in _format_lines(rows))
    lines = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{escape_latex(caption)}}}",
        rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
        r"\hline",
        heading,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown's and HTML's special characters escaped."""
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX's special characters escaped and true minus signs."""
    return _MINUS_SIGN.sub("$-$", " ".join(text.split()).translate(_LATEX_ESCAPES))


def format_cell(value: object) -> str:
    """Format a value for display. None is a dash."""
    if isinstance(value, float):
        return f"{value:.4f}" if 0 < value < 1 else f"{value:.2f}"
    return "-" if value is None else str(value)


def _format_lines(rows: Rows) -> list[list[str]]:
    return [list(rows[0]), *([format_cell(value) for value in row.values()] for row in rows)]


def _format_csv_field(value: object) -> object:
    """Mark text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return f"{value:.6g}" if isinstance(value, float) else value
