"""The files of a directory or pattern, and whether they count slots or sequences."""

import glob
import re
from pathlib import Path

from csilink.channels.files.containers import SUFFIXES
from csilink.channels.files.selection import list_numbers
from csilink.errors import ChannelError

# The words that may stand before a file's number.
_AXIS_BY_WORD = {
    **dict.fromkeys(("ue", "user", "drop", "seq", "sequence", "link", "batch"), "sequence"),
    **dict.fromkeys(("t", "time", "slot", "frame", "snapshot", "packet", "chunk"), "slot"),
}


def list_channel_files(text: str) -> list[Path]:
    """Return a file, or those of a directory or pattern, ordered by the numbers in their paths."""
    path = Path(text)
    if path.is_file():
        return [path]
    entries = path.iterdir() if path.is_dir() else map(Path, glob.glob(text))
    paths = [p for p in entries if p.suffix.lower() in SUFFIXES and not p.name.startswith(".")]
    # A table beside binary files describes them, and is not one of them.
    paths = [p for p in paths if p.suffix.lower() != ".csv"] or paths
    if not paths:
        raise ChannelError(f"{text} has no channel files: {', '.join(SUFFIXES)}")
    if len({re.sub(r"\d+", "", str(p)) for p in paths}) > 1:
        raise ChannelError(
            f"the names of the files of {text} differ in more than a number; "
            "give a narrower pattern"
        )
    return sorted(paths, key=lambda p: list_numbers(str(p)))


def arrange_files(paths: list[Path], file_axis: str | None, slot_count: int) -> list[list[Path]]:
    """Group files by sequence, with each group in order of time.

    Without `file_axis`, a word before the changing number decides, as in `ue_3` or `t12`. Failing
    that, files that hold several slots each, `slot_count`, are sequences, and others are slots.
    """
    numbers = [list_numbers(str(path)) for path in paths]
    words = re.findall(r"([A-Za-z]*)[_ -]?\d+", str(paths[0]))
    axis_by_position = {
        position: _AXIS_BY_WORD.get(word.lower())
        for position, word in enumerate(words)
        if any(row[position] != numbers[0][position] for row in numbers)
    }
    named_axes = set(axis_by_position.values()) - {None}
    if file_axis is None and len(named_axes) < 2:
        file_axis = next(iter(named_axes), "sequence" if slot_count > 1 else "slot")
    if file_axis is not None:
        return [paths] if file_axis == "slot" else [[path] for path in paths]
    groups: dict[tuple[int, ...], list[Path]] = {}
    for path, row in zip(paths, numbers, strict=True):
        key = tuple(row[i] for i, axis in axis_by_position.items() if axis != "slot")
        groups.setdefault(key, []).append(path)
    first, *others = groups.values()
    for group in others:
        if len(group) != len(first):
            raise ChannelError(
                f"the sequence of {group[0]} has {len(group)} files, but that of {first[0]} has "
                f"{len(first)}; give a narrower pattern"
            )
    return [first, *others]
