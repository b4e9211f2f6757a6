"""Massive-MIMO CSI feedback, simulated end to end with real bits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from csilink.codecs.base import Codec, EncoderContext, Report
from csilink.codecs.bitstream import BitReader, BitWriter
from csilink.codecs.conformance import ConformanceError, check_codec
from csilink.codecs.family import Family, Request
from csilink.codecs.registry import load_codec, register_codec
from csilink.errors import (
    ChannelError,
    CsilinkError,
    ModelError,
    PayloadError,
    ShapeError,
    SpecError,
)
from csilink.spec import Options

if TYPE_CHECKING:
    from csilink.channels.catalog import open_source
    from csilink.channels.source import Source
    from csilink.comparison.report import Comparison, compare_codecs
    from csilink.evaluation import evaluate
    from csilink.results import Results

# Imported at first use, so that a program that only codes does not load the file readers.
_LAZY_MODULES = {
    "Comparison": "csilink.comparison.report",
    "Results": "csilink.results",
    "Source": "csilink.channels.source",
    "compare_codecs": "csilink.comparison.report",
    "evaluate": "csilink.evaluation",
    "open_source": "csilink.channels.catalog",
}

__all__ = [
    "BitReader",
    "BitWriter",
    "ChannelError",
    "Codec",
    "Comparison",
    "ConformanceError",
    "CsilinkError",
    "EncoderContext",
    "Family",
    "ModelError",
    "Options",
    "PayloadError",
    "Report",
    "Request",
    "Results",
    "ShapeError",
    "Source",
    "SpecError",
    "check_codec",
    "compare_codecs",
    "evaluate",
    "load_codec",
    "open_source",
    "register_codec",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'csilink' has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)
