"""A user's modules as a codec family, which every command can train and run."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field, create_model
from torch import nn

from csilink.arrays import DOMAINS
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.codecs.bundle import Bundle
from csilink.codecs.family import Family, Request
from csilink.errors import ModelError, SpecError
from csilink.nn.codec import AutoencoderCodec, read_stored_settings, read_stored_truncation
from csilink.nn.fitting import check_modules
from csilink.nn.settings import AutoencoderSettings
from csilink.spec import Options
from csilink.training.request import TrainingRequest

type ModuleSource = nn.Module | Callable[..., nn.Module]

_OPTION_TYPES = (bool, int, float, str)
_SETTING_FIELDS = AutoencoderSettings.model_fields


def make_family(
    encoder: ModuleSource,
    decoder: ModuleSource,
    *,
    summary: str = "a PyTorch autoencoder",
    model: str | os.PathLike[str] = "default",
    **settings: Any,
) -> Family:
    """Return a `Family` of `AutoencoderCodec`s with a training hook, for `register_codec`.

    The fields of `AutoencoderSettings` are options of its spec. An option that a spec leaves out
    has the value with which the model was trained.

    Args:
        encoder: A module, which is copied, or a class or function that makes one. Its parameters
            with a number, boolean or string as default become options of the spec too, and a
            parameter `shape` gets the (rows, columns) of the input.
        decoder: The same for the decoder.
        summary: One line for `csilink codecs`.
        model: The file to load if a spec has no `model=`.
        **settings: The fields of `AutoencoderSettings` with which `csilink train` starts.
    """
    AutoencoderSettings.read("make_family", settings)
    defaults = _find_module_options(encoder) | _find_module_options(decoder)
    if reserved := defaults.keys() & {*_SETTING_FIELDS, "model"}:
        raise SpecError(f"the modules' parameter {min(reserved)!r} is an option of csilink's own")
    fields: dict[str, Any] = {
        name: (field.annotation | None, Field(None, description=field.description))  # type: ignore[operator]
        for name, field in _SETTING_FIELDS.items()
    }
    for name, default in defaults.items():
        description = f"of the modules; {default} for a new model"
        fields[name] = (type(default) | None, Field(None, description=description))
    options = create_model("AutoencoderOptions", __base__=Options, **fields)
    factory = _CodecFactory(encoder, decoder, settings, defaults)
    models = dict.fromkeys(DOMAINS, os.fspath(model))
    return Family(summary, factory.build_codec, options, DOMAINS, models, train=factory.train_model)


@dataclass(frozen=True)
class _CodecFactory:
    encoder: ModuleSource
    decoder: ModuleSource
    default_settings: Mapping[str, Any]
    default_module_options: Mapping[str, Any]

    def build_codec(self, request: Request) -> AutoencoderCodec:
        bundle = request.bundle
        overrides, given_module_options = _split_options(request.options)
        settings = AutoencoderSettings.read(bundle.family, read_stored_settings(bundle))
        stored_module_options = bundle.settings["modules"]
        for name, value in given_module_options.items():
            if value != (stored := stored_module_options.get(name, value)):
                raise SpecError(
                    f"the {bundle.family} model was trained with {name}={stored}, not {value}"
                )
        shape = settings.create_layout(read_stored_truncation(bundle)).plane_shape
        module_options = stored_module_options | given_module_options
        modules = self._create_modules({**module_options, "shape": shape}, seed=0)
        return AutoencoderCodec.from_bundle(
            bundle, *modules, overrides, (request.shape, request.axes)
        )

    def train_model(self, request: TrainingRequest) -> Bundle:
        if len(request.variants) > 1:
            raise SpecError(f"a {request.family} model has one ratio, so give `ratio` once")
        start = request.start
        values = read_stored_settings(start) if start else dict(self.default_settings)
        module_options = dict(self.default_module_options)
        module_options |= start.settings["modules"] if start else {}
        given_settings, given_module_options = _split_options(request.options)
        values |= given_settings
        module_options |= given_module_options

        settings = AutoencoderSettings.read(request.family, values)
        source = request.splits.train
        truncation = DelayTruncation.from_format(
            source.shape[-2:], source.axes[-2:], settings.delays
        )
        layout = settings.create_layout(truncation)
        arguments = {**module_options, "shape": layout.plane_shape}
        encoder, decoder = self._create_modules(arguments, request.settings.seed)
        codec = AutoencoderCodec(encoder, decoder, name=request.family, **values)
        if start:
            check_modules(encoder, decoder, layout)  # which also sizes lazy layers
            codec.load_weights(start)
        codec.fit_request(request)
        codec.module_options = module_options
        return codec.build_bundle()

    def _create_modules(
        self, arguments: Mapping[str, Any], seed: int
    ) -> tuple[nn.Module, nn.Module]:
        """Return new modules. Copying both together keeps any tied weights tied."""
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            encoder, decoder = copy.deepcopy((self.encoder, self.decoder))
            return _create_module(encoder, arguments), _create_module(decoder, arguments)


def _create_module(source: ModuleSource, arguments: Mapping[str, Any]) -> nn.Module:
    if isinstance(source, nn.Module):
        return source
    names = inspect.signature(source).parameters.keys() & arguments
    given = {name: arguments[name] for name in sorted(names)}
    try:
        return source(**given)
    except (RuntimeError, TypeError, ValueError, ArithmeticError) as error:
        cause = str(error).partition("\n")[0]
        name = getattr(source, "__name__", "the module")
        raise ModelError(f"cannot create {name} from {given}: {cause}") from error


def _find_module_options(source: ModuleSource) -> dict[str, Any]:
    if isinstance(source, nn.Module):
        return {}
    parameters = inspect.signature(source).parameters
    return {
        name: parameter.default
        for name, parameter in parameters.items()
        if isinstance(parameter.default, _OPTION_TYPES)
    }


def _split_options(options: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the given `AutoencoderSettings` values, and the given options of the modules."""
    given = options.model_dump(mode="json", exclude_none=True)
    settings = {name: given.pop(name) for name in given.keys() & _SETTING_FIELDS}
    return settings, given
