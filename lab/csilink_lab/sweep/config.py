"""Reading and validating a sweep file."""

import ast
import json
import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from csilink.channels.files.options import FileOptions
from csilink.comparison.intervals import MEAN_METRICS
from csilink.comparison.report import ComparisonOptions
from csilink.errors import SpecError
from csilink.evaluation import SampleOptions
from csilink.metrics.table import PER_SLOT_METRICS
from csilink.pipeline.config import TIME_OPTIONS, PipelineConfig
from csilink.spec import Options

type OptionLists = dict[str, list[Any]]  # the values of pipeline options, by name

RATE_AXES = ("payload_bits", "uci_bits", "bits_per_second")
SETTING_AXES = ("interval_ms", "loss", "burst", "ack_loss", "snr", "rank", *TIME_OPTIONS)
_PARAMETER = re.compile(r"( ?)`([a-z][a-z0-9_]*)(?:=([^`]+))?`")
_MAX_QUOTED_CHARACTERS = 100
_FLAG_NAMES = ("workers", "force", "scheduler")  # parameters that are not keys of the file


def _to_unique_list(value: object) -> list[Any]:
    """Accept one value for a list of one, and drop repeats."""
    values = value if isinstance(value, list) else [value]
    return [item for index, item in enumerate(values) if item not in values[:index]]


type _List[Item] = Annotated[list[Item], BeforeValidator(_to_unique_list)]
type _NonEmptyList[Item] = Annotated[
    list[Item], Field(min_length=1), BeforeValidator(_to_unique_list)
]


class ChannelEntry(FileOptions):
    """An item of `channels`: a SOURCE, with the options that read it."""

    source: str

    @property
    def file_options(self) -> dict[str, Any]:
        """The keyword arguments of `open_source`."""
        return self.model_dump(exclude={"source"}, exclude_none=True)


class _CodecKeys(Options):
    spec: _NonEmptyList[str]
    curve: str | None = None


@dataclass(frozen=True)
class CodecEntry:
    """One codec of `codecs`, with the pipeline options that it sets for itself."""

    spec: str
    curve_name: str | None
    options: OptionLists


class SweepKeys(SampleOptions):
    """The keys of a sweep file, except for the options of the pipeline and of the comparison."""

    codecs: _NonEmptyList[Any]
    channels: _NonEmptyList[Any]
    intervals: _NonEmptyList[PositiveFloat] | None = None
    plugins: _List[str] = Field(default_factory=list)
    link: dict[str, Any] = Field(default_factory=dict)
    x: Literal[(*RATE_AXES, *SETTING_AXES)] | None = None  # type: ignore[valid-type]
    y: _List[Literal[tuple(m.name for m in MEAN_METRICS)]] | None = None  # type: ignore
    cdf: _List[Literal[tuple(m.name for m in PER_SLOT_METRICS)]] | None = None  # type: ignore


@dataclass(frozen=True)
class Sweep:
    """The validated content of a sweep file.

    Attributes:
        directory: The file's directory, at which its relative paths start.
        options: The pipeline options of all codecs.
    """

    directory: Path
    keys: SweepKeys
    codecs: list[CodecEntry]
    channels: list[ChannelEntry]
    options: OptionLists
    comparison: ComparisonOptions

    @property
    def x(self) -> str:
        """The plots' horizontal axis."""
        return self.keys.x or self.comparison.rate

    def resolve_path(self, name: str) -> Path:
        """Return the absolute path of a file that the sweep file names."""
        return (self.directory / Path(name).expanduser()).absolute()


def read_sweep(path: Path) -> Sweep:
    """Read a sweep file, or raise `SpecError` with the key that is invalid."""
    values = _read_toml(path)
    models = (SweepKeys, PipelineConfig, ComparisonOptions)
    _validate_keys("the file", values, *models)
    key_values, option_values, comparison_values = (_select_keys(values, m) for m in models)
    for name in ("codecs", "channels"):
        if name not in values:
            raise SpecError(f"the file must set {name}, above any [table]")
    keys = SweepKeys.read(None, key_values)
    _validate_keys("[link]", keys.link, PipelineConfig)
    if repeated := keys.link.keys() & option_values.keys():
        raise SpecError(f"{min(repeated)} is set both at the top of the file and under [link]")
    if keys.x == "uci_bits":
        comparison_values.setdefault("rate", keys.x)
    return Sweep(
        directory=path.parent,
        keys=keys,
        codecs=[entry for item in keys.codecs for entry in _read_codecs(item)],
        channels=list(dict.fromkeys(map(_read_channel, keys.channels))),
        options=_to_option_lists(option_values | keys.link),
        comparison=ComparisonOptions.read(None, comparison_values),
    )


def format_as_toml(message: str) -> str:
    """Rewrite the parameters that a library message names in backticks as keys of a sweep file."""

    def replace_parameter(match: re.Match[str]) -> str:
        space, name, literal = match.groups()
        if name in _FLAG_NAMES:
            return match[0]
        is_in_list = space and message[: match.start()].endswith("`")
        key = f"{',' if is_in_list else ''}{space}{'plugins' if name == 'plugin' else name}"
        if literal is None:
            return key
        try:
            return f"{key} = {json.dumps(ast.literal_eval(literal), ensure_ascii=False)}"
        except ValueError, SyntaxError, TypeError:
            return f"{key} = {literal}"

    return _PARAMETER.sub(replace_parameter, message)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise SpecError(f"cannot read the file: {error.strerror}") from None
    except UnicodeError:
        raise SpecError("the file is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1].strip()[:_MAX_QUOTED_CHARACTERS]
        raise SpecError(f"the file is not valid TOML: {error}: {line!r}") from None


def _select_keys(values: Mapping[str, Any], model: type[Options]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in model.model_fields}


def _validate_keys(owner: str, values: Mapping[str, Any], *models: type[Options]) -> None:
    """Refuse an unknown key, and a boolean that validation would take for the number 0 or 1."""
    fields = {name: field for model in models for name, field in model.model_fields.items()}
    top_level_names = {*SweepKeys.model_fields, *ComparisonOptions.model_fields}
    top_level_names |= PipelineConfig.model_fields.keys()
    for name, value in values.items():
        if name in fields:
            has_boolean = any(isinstance(item, bool) for item in _to_unique_list(value))
            if has_boolean and fields[name].annotation is not bool:
                raise SpecError(f"{name} takes no true or false")
        elif name in top_level_names:
            raise SpecError(f"{owner} has no option {name!r}; move it above the first [table]")
        elif name in FileOptions.model_fields:
            raise SpecError(
                f"{name} belongs in a channel's table, as in "
                f'channels = [{{ source = "FILE", {name} = ... }}]'
            )
        else:
            raise SpecError(f"{owner} has no option {name!r}; it takes {', '.join(fields)}")


def _to_option_lists(values: Mapping[str, Any]) -> OptionLists:
    options = {name: _to_unique_list(value) for name, value in values.items()}
    for name, items in options.items():
        if not items:
            raise SpecError(f"{name} is an empty list; give at least one value")
    if "snr" in options:  # TOML has no null
        options["snr"] = [None if snr == math.inf else snr for snr in options["snr"]]
    return options


def _read_codecs(item: object) -> list[CodecEntry]:
    values = item if isinstance(item, dict) else {"spec": item}
    owner = "a table in codecs"
    _validate_keys(owner, values, _CodecKeys, PipelineConfig)
    keys = _CodecKeys.read(owner, _select_keys(values, _CodecKeys))
    options = _to_option_lists(_select_keys(values, PipelineConfig))
    return [CodecEntry(spec, keys.curve, options) for spec in keys.spec]


def _read_channel(item: object) -> ChannelEntry:
    values = item if isinstance(item, dict) else {"source": item}
    owner = "a table in channels"
    _validate_keys(owner, values, ChannelEntry)
    return ChannelEntry.read(owner, values)
