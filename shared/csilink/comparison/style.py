"""The style of all figures."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from csilink.errors import SpecError
from csilink.output import write_atomically

# Okabe and Ito's palette, which stays distinct for the colour-blind. Markers differ too.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
_MARKERS = "osD^vP"
_RC_PARAMETERS: Any = {
    "font.size": 9,
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
_FORMATS = ("png", "pdf", "svg")
_SUBPLOT_WIDTH_INCHES = 3.6
_SUBPLOT_HEIGHT_INCHES = 2.8


def cycle_line_styles() -> Iterator[dict[str, Any]]:
    """Yield a colour and a marker for each line in turn."""
    for color, marker in zip(cycle(COLORS), cycle(_MARKERS), strict=False):
        yield {"color": color, "marker": marker, "markersize": 4, "linewidth": 1.2}


@contextmanager
def create_figure(row_count: int, column_count: int, *paths: Path) -> Iterator[tuple[Figure, Any]]:
    """Yield a figure and its (row, column) grid of axes. Save it to each of `paths` afterwards."""
    for path in paths:
        if path.suffix[1:].lower() not in _FORMATS:
            raise SpecError(f"{path} must end in one of .{', .'.join(_FORMATS)}")
    size = (_SUBPLOT_WIDTH_INCHES * column_count + 1.2, _SUBPLOT_HEIGHT_INCHES * row_count + 0.8)
    with matplotlib.rc_context(_RC_PARAMETERS):
        figure = Figure(size, layout="constrained")
        yield figure, figure.subplots(row_count, column_count, squeeze=False)
        for path in paths:
            with write_atomically(path) as file:
                figure.savefig(file, format=path.suffix[1:].lower(), dpi=130, bbox_inches="tight")


def set_log_ticks(axes: Any) -> None:
    """Make the x axis logarithmic, with plain numbers at several ticks whatever its range."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    decade_count = math.log10(high / low)
    if decade_count < 1:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        multiples = (1, 2, 5) if decade_count < 2 else (1, 3) if decade_count < 4 else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=multiples))
        axes.xaxis.set_minor_formatter("")
    axes.xaxis.set_major_formatter("{x:g}")
