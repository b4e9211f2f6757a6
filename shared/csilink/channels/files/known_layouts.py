"""The layouts of public data sets and tools, recognised by name and shape together."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from csilink.channels.files.containers import Variables


@dataclass(frozen=True)
class Layout:
    """How to read a file.

    Attributes:
        title: Whose layout it is.
        axes: As the option of that name.
        variable: As the option of that name.
        offset: The value that stands for zero, by the data set's documentation.
        path_delays: The variable with the delays of a list of paths.
        has_either_direction: Whether the tool saves uplinks in this layout too.
        caveat: What a user of such files must know.
    """

    title: str
    axes: str
    variable: str = ""
    offset: float = 0
    path_delays: str | None = None
    has_either_direction: bool = False
    caveat: str = ""


class _Signature(NamedTuple):
    """What identifies a layout. A size of None matches any."""

    names: tuple[str, ...]
    shape: tuple[int | None, ...]
    is_complex: bool
    layout: Layout


EIGENVECTOR_CONTEST = Layout("eigenvector contest", "sequence,port,subband")
_CSINET = Layout("CsiNet's COST 2100 set", "sequence,reim=2:angle=32:delay=32", offset=0.5)
_MARKOVNET = Layout("MarkovNet's QuaDRiGa set", "sequence,slot,angle,delay")
_CONTEST_NAMES = ("H_train", "H_test", "H_4T4R")
_CONTEST = Layout("wireless-AI contest", "sequence,delay,angle,reim", offset=0.5)
_CONTEST_2020 = replace(_CONTEST, axes="sequence,reim,delay,angle")
_CONTEST_2020_FLAT = replace(_CONTEST, axes="sequence,reim=2:delay=16:angle=32")
_SIONNA_RESPONSE = Layout(
    "Sionna's frequency response",
    "sequence,sequence,rx,sequence,antenna,slot,subcarrier",
    has_either_direction=True,
    caveat="its time axis counts OFDM symbols, not slots, which flatters temporal codecs",
)
_SIONNA_RT_RESPONSE = replace(_SIONNA_RESPONSE, axes="sequence,rx,sequence,antenna,slot,subcarrier")
_SIONNA_PATHS = Layout(
    "Sionna's paths",
    "sequence,sequence,rx,sequence,antenna,path,slot",
    path_delays="tau",
    has_either_direction=True,
)
_SIONNA_RT_PATHS = replace(_SIONNA_PATHS, axes="sequence,rx,sequence,antenna,path,slot")
_QUADRIGA = Layout(
    "QuaDRiGa's paths", "rx,antenna,path,slot", path_delays="delay", has_either_direction=True
)

_SIGNATURES = (
    _Signature(("HT",), (None, 2048), False, _CSINET),
    _Signature(("Hur_down",), (None,) * 4, True, _MARKOVNET),
    _Signature(_CONTEST_NAMES, (None, 2, 16, 32), False, _CONTEST_2020),
    _Signature(_CONTEST_NAMES, (None, 1024), False, _CONTEST_2020_FLAT),
    _Signature(_CONTEST_NAMES, (None, 126, 128, 2), False, _CONTEST),
    _Signature(_CONTEST_NAMES, (None, 24, 16, 2), False, _CONTEST),
    _Signature(("W",), (None, 32, None), True, EIGENVECTOR_CONTEST),
    _Signature(("W",), (None, 8, None), True, EIGENVECTOR_CONTEST),
    _Signature(("h_freq",), (None,) * 7, True, _SIONNA_RESPONSE),
    _Signature(("h_freq",), (None,) * 6, True, _SIONNA_RT_RESPONSE),
    _Signature(("a",), (None,) * 7, True, _SIONNA_PATHS),
    _Signature(("a",), (None,) * 6, True, _SIONNA_RT_PATHS),
    _Signature(("coeff",), (None,) * 3, True, replace(_QUADRIGA, axes="rx,antenna,path")),
    _Signature(("coeff",), (None,) * 4, True, _QUADRIGA),
)


def find_known_layout(name: str, arrays: Variables) -> Layout | None:
    """Return the layout that the array `name` is in, if it is a known one.

    A list of paths may be nested, and needs its delays beside it. Cells and the elements of a
    struct array are sequences.
    """
    array = arrays[name]
    shape = array.shape[array.stacked_axis_count :]
    parent, separator, leaf = name.rpartition("/")
    for signature in _SIGNATURES:
        if leaf not in signature.names or array.is_complex != signature.is_complex:
            continue
        if len(shape) != len(signature.shape):
            continue
        if any(size not in (None, n) for size, n in zip(signature.shape, shape, strict=True)):
            continue
        axes = "sequence," * array.stacked_axis_count + signature.layout.axes
        layout = replace(signature.layout, variable=name, axes=axes)
        if layout.path_delays is None:
            return None if parent else layout
        if (path_delays := parent + separator + layout.path_delays) in arrays:
            return replace(layout, path_delays=path_delays)
    return None
