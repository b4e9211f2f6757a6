"""Any PyTorch encoder and decoder as a codec with real bits."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from csilink.arrays import DELAY_ANGLE, Array, Axes, Complex, Shape, describe_shape
from csilink.codecs.autoencoders.codec import NetworkCodec, State
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.codecs.autoencoders.quantizer import Quantizer
from csilink.codecs.base import Report
from csilink.codecs.bundle import Bundle, read_bundle
from csilink.csi.quantity import is_precoder
from csilink.errors import ModelError, ShapeError, SpecError
from csilink.evaluation import ChannelLike
from csilink.nn.calibration import PEAK_TABLE_SHAPE, Calibration
from csilink.nn.checkpoints import CurvePoint, get_checkpoint_path
from csilink.nn.fitting import check_modules, fit_modules
from csilink.nn.settings import AutoencoderSettings
from csilink.output import check_output
from csilink.spec import format_spec
from csilink.training.data import open_training_data
from csilink.training.job import DEFAULT_CHANNEL, compute_run_key
from csilink.training.request import CheckpointConfig, TrainingRequest, TrainingSettings

_DEFAULT_TRUNCATION = DelayTruncation.from_format((32, 32), DELAY_ANGLE)
_SETTINGS_FREE_OF_WEIGHTS = ("bits", "quantizer", "refresh")


class AutoencoderCodec(NetworkCodec):
    """Adds normalisation, a quantizer, bit packing, state and model files to two modules.

    `fit` or `load` sets the shape and axes, and must come before coding, which runs on the CPU.

    Args:
        encoder: Maps float32 (batch, 2, rows, columns) to (batch, ...) codewords.
        decoder: Maps the codewords back to the encoder's input.
        name: The codec's name in results and model files, and for `csilink.register_codec`.
        **settings: The fields of `AutoencoderSettings`, such as `bits=6` or `differential=True`.

    Attributes:
        learning_curve: The steps and losses, in dB, of the last `fit`.
        module_options: The arguments with which `make_family` makes the modules of a saved model.
    """

    pads_zero_reports = True

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, *, name: str = "autoencoder", **settings: Any
    ) -> None:
        for role, module in (("encoder", encoder), ("decoder", decoder)):
            if not isinstance(module, nn.Module):
                raise ModelError(f"the {role} must be a torch.nn.Module instance, not {module!r}")
        self.encoder = encoder
        self.decoder = decoder
        self.name = name
        self.settings = AutoencoderSettings.read(name, settings)
        self.is_differential = self.settings.differential
        changed = self.settings.model_dump(mode="json", exclude_defaults=True)
        self.spec = format_spec(name, {"bits": self.settings.bits} | changed)
        self.learning_curve: list[CurvePoint] = []
        self.module_options: dict[str, Any] = {}
        self._calibration: Calibration | None = None
        self._loaded_fingerprint: str | None = None
        self._set_format(_DEFAULT_TRUNCATION, gamma=1.0)

    @property
    def fingerprint(self) -> str:
        """A hash of the loaded model, or else of the current weights, or "" before `fit`."""
        if self._calibration is None:
            return ""
        return self._loaded_fingerprint or self.build_bundle().fingerprint

    @fingerprint.setter
    def fingerprint(self, fingerprint: str) -> None:
        self._loaded_fingerprint = fingerprint

    def fit(
        self,
        channel: ChannelLike = DEFAULT_CHANNEL,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Self:
        """Train the modules in place on the training split of `channel`, and calibrate.

        Args:
            channel: A scenario, a path, a `Source`, or an array whose `axes=` are given.
            checkpoint: A directory, from which the same call resumes after an interrupt.
            **options: Those of `csilink train`: `steps` (2,000; 0 only calibrates the quantizer),
                `batch`, `learning_rate`, `count`, `slots`, `seed`, `device`, `precoders`, `rank`,
                and those that describe a file.
        """
        names = options.keys() & TrainingSettings.model_fields
        training = TrainingSettings.read(None, {name: options.pop(name) for name in names})
        data = open_training_data(channel, options, training.count, [self])
        checkpoints = None
        if checkpoint is not None:
            run_key = compute_run_key(data.splits.train, training, self.spec)
            description = f"{self.spec} on {data.splits.train.name}"
            checkpoints = CheckpointConfig(Path(checkpoint), run_key, description)
        self.fit_request(
            TrainingRequest(
                family=self.name,
                variants=(self.settings,),
                settings=training,
                splits=data.splits,
                channel_splits=data.channel_splits,
                checkpoints=checkpoints,
            )
        )
        if checkpoints:
            get_checkpoint_path(checkpoints, self.name).unlink(missing_ok=True)
        return self

    def fit_request(self, request: TrainingRequest) -> None:
        """As `fit`, for a training hook."""
        self._loaded_fingerprint = None
        result = fit_modules(self.encoder, self.decoder, self.settings, request)
        self._set_format(result.truncation, result.gamma)
        self._set_calibration(result.calibration)
        self.learning_curve = result.curve

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, settings and calibration to a .safetensors file, replacing it."""
        check_output(Path(path), ".safetensors", force=True, parameter="path")
        self.build_bundle().save(Path(path))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], encoder: nn.Module, decoder: nn.Module, **settings: Any
    ) -> Self:
        """Load a file of `save` or `csilink train` into the modules, and return their codec.

        `settings` may change `bits`, `quantizer` and `refresh`.
        """
        if Path(path).suffix.lower() != ".safetensors":
            raise ModelError(f"weights load only from a .safetensors file, not from {path}")
        return cls.from_bundle(read_bundle(Path(path)), encoder, decoder, settings)

    @classmethod
    def from_bundle(
        cls,
        bundle: Bundle,
        encoder: nn.Module,
        decoder: nn.Module,
        overrides: Mapping[str, Any],
        source_format: tuple[Shape, Axes] | None = None,
    ) -> Self:
        """As `load`, for matrices of `source_format`, or else for those of the training."""
        stored = read_stored_settings(bundle)
        for name, value in overrides.items():
            if name not in _SETTINGS_FREE_OF_WEIGHTS and value != stored.get(name, value):
                raise SpecError(
                    f"the {bundle.family} model was trained with {name}={stored[name]}, not {value}"
                )
        codec = cls(encoder, decoder, name=bundle.family, **{**stored, **overrides})
        trained = read_stored_truncation(bundle)
        truncation = trained
        if source_format:
            truncation = DelayTruncation.from_format(*source_format, trained.row_count)
        if (truncation.shape, is_precoder(truncation.axes)) != (
            trained.shape,
            is_precoder(trained.axes),
        ):
            raise ShapeError(
                f"this {bundle.family} model takes {_describe_format(trained)}, not "
                f"{_describe_format(truncation)}; train one for this source, or check `precoders`"
            )
        codec._set_format(truncation, float(bundle.settings["gamma"]))
        codeword_shape = check_modules(encoder.cpu(), decoder.cpu(), codec._layout)
        codec.load_weights(bundle)
        codec.module_options = dict(bundle.settings["modules"])
        codec.fingerprint = bundle.fingerprint
        center = bundle.get_tensor("center", codeword_shape)
        codec._set_calibration(Calibration(center, bundle.get_tensor("peaks", PEAK_TABLE_SHAPE)))
        return codec

    def load_weights(self, bundle: Bundle) -> None:
        """Copy the modules' weights from `bundle`, or raise `ModelError` and change none."""
        expected = {name: array.shape for name, array in self._get_weights().items()}
        stored = {name: array.shape for name, array in bundle.tensors.items() if "." in name}
        for name in sorted(expected.keys() | stored.keys()):
            if expected.get(name) != stored.get(name):
                raise ModelError(
                    f"the {bundle.family} model does not fit the modules: {name} is "
                    f"{stored.get(name, 'absent')} in the file, and "
                    f"{expected.get(name, 'absent')} in the module"
                )
        weights = {name: torch.tensor(bundle.tensors[name]) for name in stored}
        self._group_modules().load_state_dict(weights)

    def build_bundle(self) -> Bundle:
        """Return a copy of the weights with all that coding depends on."""
        calibration = self._get_calibration()
        settings = {
            "autoencoder": self.settings.model_dump(mode="json"),
            "shape": list(self.shape),
            "axes": list(self.axes),
            "rows": self.delay_truncation.row_count,
            "gamma": self.closed_loop.gamma,
            "modules": self.module_options,
        }
        tensors = self._get_weights() | {"center": calibration.center, "peaks": calibration.peaks}
        provenance = {"learning_curve": json.dumps(self.learning_curve)}
        return Bundle(self.name, settings, tensors, provenance)

    def encode_batch(self, matrices: Complex) -> list[Report] | None:
        headers = [self._write_header(h, self.initial_state()) for h in matrices]
        inputs = [header.network_input for header in headers if header.network_input is not None]
        codewords = iter(self._encode_matrices(inputs, 0) if inputs else ())
        return [
            self._finish_report(header, None if header.network_input is None else next(codewords))
            for header in headers
        ]

    def decode_batch(self, payloads: list[bytes]) -> list[tuple[Complex, State]]:
        reports = [self._parse_report(payload, self.initial_state()) for payload in payloads]
        codewords = [report.codeword for report in reports if report.codeword is not None]
        decoded = iter(self._decode_codewords(np.array(codewords), 0) if codewords else ())
        return [
            self._build_result(report.state)
            if report.codeword is None
            else self._apply_report(report, next(decoded))
            for report in reports
        ]

    def _get_quantizer(self, age: int) -> Quantizer:
        self._get_calibration()
        return self._quantizer

    def _run_encoder(self, network_input: Complex, age: int) -> Array:
        codeword: Array = self._encode_matrices([network_input], age)[0]
        return codeword

    def _run_decoder(self, codeword: Array, state: State) -> tuple[Complex, tuple[Array, ...]]:
        return self._decode_codewords(codeword, state.age)[0], ()

    def _encode_matrices(self, matrices: Sequence[Complex], age: int) -> Array:
        """Return the flat codewords of normalised matrices."""
        size = self._get_calibration().center.size
        planes = np.empty((len(matrices), 2, *self._layout.plane_shape), np.float32)
        for index, h in enumerate(matrices):
            self._layout.write_planes(h, age, planes[index])
        return _run_module(self.encoder, planes).reshape(len(matrices), size)

    def _decode_codewords(self, codewords: Array, age: int) -> list[Complex]:
        """Return the normalised matrices of flat codewords."""
        shaped = codewords.reshape(-1, *self._get_calibration().center.shape)
        planes = _run_module(self.decoder, shaped).reshape(
            len(shaped), 2, *self._layout.plane_shape
        )
        matrices = []
        for index in range(len(shaped)):
            if (h := self._layout.read_planes(planes[index], age)) is None:
                raise ModelError(
                    "the decoder's output is not finite: it holds a NaN or an infinity"
                )
            matrices.append(h)
        return matrices

    def _set_format(self, truncation: DelayTruncation, gamma: float) -> None:
        settings = self.settings
        refresh = settings.refresh if settings.differential else 1
        self._configure_reports(settings.create_closed_loop(truncation, gamma), truncation, refresh)
        self._layout = settings.create_layout(truncation)

    def _set_calibration(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._quantizer = calibration.create_quantizer(self.settings.quantizer, self.settings.bits)

    def _get_calibration(self) -> Calibration:
        if self._calibration is None:
            raise ModelError(
                f"{self.name} has no calibrated quantizer: call fit first, with steps=0 if the "
                "modules are trained already"
            )
        return self._calibration

    def _group_modules(self) -> nn.Module:
        return nn.ModuleDict({"encoder": self.encoder, "decoder": self.decoder})

    def _get_weights(self) -> dict[str, Array]:
        weights = self._group_modules().state_dict()
        return {name: tensor.cpu().numpy().copy() for name, tensor in weights.items()}


def read_stored_settings(bundle: Bundle) -> dict[str, Any]:
    """Return the `AutoencoderSettings` values of a bundle that `AutoencoderCodec` made."""
    if "autoencoder" not in bundle.settings:
        raise ModelError(f"this {bundle.family} model was not saved by an AutoencoderCodec")
    return dict(bundle.settings["autoencoder"])


def read_stored_truncation(bundle: Bundle) -> DelayTruncation:
    """Return the format of the matrices that such a bundle was trained on."""
    settings = bundle.settings
    return DelayTruncation(tuple(settings["shape"]), tuple(settings["axes"]), settings["rows"])


def _run_module(module: nn.Module, x: Array) -> Array:
    if module.training:  # dropout or batch statistics would make the UE and the gNB disagree
        module.eval()
    with torch.inference_mode():
        return np.ascontiguousarray(module(torch.from_numpy(x)).numpy(), np.float32)


def _describe_format(truncation: DelayTruncation) -> str:
    quantity = "precoders" if is_precoder(truncation.axes) else "channels"
    return f"{describe_shape(truncation.shape)} {quantity}"
