"""Matrices saved as CSV."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from csilink.arrays import Array
from csilink.errors import ChannelError

_DELIMITERS = ("\t", ";", ",", " ")  # in order of precedence
_MIN_COUNTER_LENGTH = 4


def _parse_number(cell: str) -> complex | None:
    """Parse a real number, or a complex one as numpy or MATLAB writes it."""
    text = cell.strip().replace(" ", "").replace("\N{MINUS SIGN}", "-")
    try:
        if re.search(r"[\d.][ij]\)?$", text):
            return complex(re.sub(r"i(?=\)?$)", "j", text))
        return float(text)
    except ValueError:
        return None


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return a line's cells, without empty ones at its end."""
    cells = next(csv.reader([line.strip(" \r\n")], delimiter=delimiter, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    # Spreadsheets separate by semicolons where the decimal mark is a comma.
    return [cell.replace(",", ".") for cell in cells] if delimiter == ";" else cells


def _choose_delimiter(line: str) -> str:
    return next((delimiter for delimiter in _DELIMITERS if delimiter in line.strip()), ",")


def _is_counter(values: Array) -> bool:
    """Return whether `values` count from 0 or 1, as the labels that pandas writes do."""
    is_long = len(values) >= _MIN_COUNTER_LENGTH
    return is_long and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _is_data_line(line: str) -> bool:
    """Return whether a line is data, as opposed to a title, a comment or a header."""
    cells = _split_line(line, _choose_delimiter(line))
    numbers = np.array([n for cell in cells if (n := _parse_number(cell)) is not None])
    return 2 * len(numbers) > len(cells) and not _is_counter(numbers)


def _parse_rows(path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Array]:
    first = next((item for item in lines if _is_data_line(item[1])), None)
    if first is None:
        raise ChannelError(f"{path} has no line of numbers")
    delimiter = _choose_delimiter(first[1])
    column_count = len(_split_line(first[1], delimiter))
    for number, line in chain([first], lines):
        cells = _split_line(line, delimiter)
        if not cells or (line.startswith("# ") and not _is_data_line(line)):
            continue
        try:
            row = np.array(cells, float)
        except ValueError:
            values = [_parse_number(cell) for cell in cells]
            if None in values:
                column = values.index(None)
                raise ChannelError(
                    f"line {number} of {path} has {cells[column][:40]!r} in column {column + 1}, "
                    "which is not a number such as -1.5e-3 or 1+2i"
                ) from None
            row = np.array(values)
        if len(row) != column_count:
            raise ChannelError(
                f"line {number} of {path} has {len(row)} values, but line {first[0]} has "
                f"{column_count}"
            )
        yield row


def read_csv(path: Path) -> Array:
    """Return the numbers of a CSV file as (line, column).

    Titles and headers above them, empty lines and a first column of row numbers are left out.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            matrix = np.array(list(_parse_rows(path, enumerate(file, 1))))
    except UnicodeDecodeError:
        raise ChannelError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    return matrix[:, 1:] if matrix.shape[1] > 1 and _is_counter(matrix[:, 0]) else matrix
