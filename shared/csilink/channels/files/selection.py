"""The `variable` option: finding a nested, split or numbered array among a file's variables."""

import math
import re
from fnmatch import fnmatchcase

from csilink.channels.files.containers import Variables
from csilink.channels.files.variables import Variable, join_parts, stack_variables
from csilink.errors import ChannelError

_LISTED_COUNT = 12
_PART_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))


def list_numbers(text: str) -> list[int]:
    """Return the numbers in a name, as the key that sorts 2 before 10."""
    return [int(number) for number in re.findall(r"\d+", text)]


def describe_variables(arrays: Variables) -> str:
    """List the largest arrays with their types and shapes."""
    names = sorted(arrays, key=lambda name: -math.prod(arrays[name].shape))
    listed = ", ".join(f"{name}: {arrays[name]}" for name in names[:_LISTED_COUNT])
    unlisted_count = len(names) - _LISTED_COUNT
    return listed + (f" and {unlisted_count} smaller" if unlisted_count > 0 else "")


def select_variable(file: str, arrays: Variables, expression: str) -> Variable:
    """Return the array that `expression` names: `H`, `ue.channel`, `ue_*.H` or `H_re,H_im`."""
    if expression in arrays:
        return arrays[expression]
    names = [name.strip() for name in expression.split(",")]
    if len(names) == 1:
        return _select_named(file, arrays, names[0])
    parts = [_select_named(file, arrays, name) for name in names]
    if len(parts) != 2 or parts[0].shape != parts[1].shape or any(p.is_complex for p in parts):
        raise ChannelError(
            f"{expression} must be the real and the imaginary part, as two real arrays of one "
            f"shape, but in {file} they are {', '.join(map(str, parts))}"
        )
    return join_parts(*parts)


def _select_named(file: str, arrays: Variables, name: str) -> Variable:
    if name in arrays:
        return arrays[name]
    pattern = name.replace(".", "/").removeprefix("/")
    matches = sorted((n for n in arrays if fnmatchcase(n, pattern)), key=list_numbers)
    if matches == [pattern]:
        return arrays[pattern]
    if not matches:
        cells = {n: v for n, v in arrays.items() if re.sub(r"/\d+(?=/|$)", "", n) == pattern}
        if cells:
            raise ChannelError(
                f"the cells of {name} in {file} differ in shape, so they cannot be stacked; "
                f"choose one with `variable`: {describe_variables(cells)}"
            )
        raise ChannelError(f"{file} has no array {name!r}; it holds {describe_variables(arrays)}")
    items = [arrays[match] for match in matches]
    if len({item.shape for item in items}) > 1:
        contents = describe_variables(dict(zip(matches, items, strict=True)))
        raise ChannelError(f"the arrays that {name} matches in {file} differ in shape: {contents}")
    return stack_variables(items, (len(items),))


def find_split_variables(arrays: Variables) -> list[str]:
    """Return `REAL,IMAGINARY` for each pair of real arrays whose names differ in that word."""
    real_arrays = {name.lower(): name for name, array in arrays.items() if not array.is_complex}
    pairs = {}
    for lowered, name in real_arrays.items():
        for real_word, imaginary_word in _PART_NAMES:
            for match in re.finditer(real_word, lowered):
                partner = lowered[: match.start()] + imaginary_word + lowered[match.end() :]
                if partner in real_arrays:
                    pairs[name] = real_arrays[partner]
    return [
        f"{real},{imaginary}"
        for real, imaginary in pairs.items()
        if arrays[real].shape == arrays[imaginary].shape
    ]
