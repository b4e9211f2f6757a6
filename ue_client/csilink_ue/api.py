"""`connect`: a UE that another program feeds, one slot at a time."""

import os
from collections.abc import Sequence
from typing import Any

from csilink.arrays import DELAY_ANGLE, DOMAINS, LAYER_SUBBAND_PORT, SUBBAND_PORT, Axes, Shape
from csilink.codecs.base import Codec
from csilink.codecs.plugins import PluginPaths, load_plugins
from csilink.codecs.registry import needs_precoders
from csilink.csi.format import ChannelFormat, ReportFormat
from csilink.csi.quantity import Quantity
from csilink.errors import ShapeError, SpecError, format_parameter
from csilink.pipeline.builder import CodecLike, load_report_codec, resolve_report_format
from csilink.pipeline.config import PipelineConfig
from csilink_ue.link import RunConfig
from csilink_ue.transport import Endpoint
from csilink_ue.ue import Ue

_DEFAULT_SHAPE = (32, 32)
_SUPPORTED_AXES = (*DOMAINS, *(("rx", *axes) for axes in DOMAINS), SUBBAND_PORT, LAYER_SUBBAND_PORT)


def connect(
    gnb: str = "127.0.0.1:50051",
    *,
    ue_id: str,
    codec: CodecLike = "conditional",
    shape: Sequence[int] | None = None,
    axes: Sequence[str] | str | None = None,
    null_subcarriers: Sequence[int] = (),
    subband_size: int | None = None,
    slot_interval: float | None = None,
    seed: int = 0,
    sequence: int = 0,
    truth: bool = True,
    note: str = "",
    plugin: PluginPaths = (),
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    timeout: float | None = 60,
    **options: Any,
) -> Ue:
    """Start a new run at a gNB, and return its UE once the gNB has admitted it.

    The UE reconnects by itself, and resumes exactly.

    Args:
        gnb: The gNB's gRPC address, as HOST:PORT.
        ue_id: The UE's name in the dashboard and in REST.
        codec: A spec, or a codec from `csilink.load_codec`.
        shape: Of each `h`; by default the codec object's, or 32 x 32.
        axes: Of each `h`: (delay, angle) or (subcarrier, antenna), either with a leading rx, or
            (subband, port), with or without a leading layer. By default they are the last pair
            for a precoder codec, and otherwise the first.
        null_subcarriers: Rows of `h` that hold zeros and are not scored.
        subband_size: Subcarriers per subband, if precoders are computed from `h`.
        slot_interval: Simulated time between slots in ms, which allows times such as "5ms".
        seed, sequence: Select the losses and the noise, as for that sequence of `csilink eval`.
        truth: Whether to send `h` for the gNB to score. Otherwise the UE sends its own scores.
        note: Shown with the run.
        plugin: Files that call `csilink.register_codec`. The gNB needs them too.
        token: By default the value of CSILINK_TOKEN.
        tls_ca: Use TLS, and trust this PEM certificate.
        timeout: Seconds for which any call waits for the gNB, or None for no limit. It then
            raises `GnbUnavailableError`.
        **options: The pipeline's options, such as `loss=0.1`, `delay=2` or `rank=2`.
    """
    load_plugins(plugin)
    endpoint = Endpoint.from_options(gnb, token, tls_ca)
    shape, axes = _resolve_dimensions(codec, shape, axes)
    if not all(0 <= row < shape[-2] for row in null_subcarriers):
        raise SpecError(f"`null_subcarriers` must be from 0 to {shape[-2] - 1}")
    for name, value in (("seed", seed), ("sequence", sequence)):
        if not 0 <= value < 2**32:
            raise SpecError(f"{format_parameter(name, value)} must be from 0 to 2**32 - 1")
    if axes == LAYER_SUBBAND_PORT:
        options.setdefault("rank", "auto" if getattr(codec, "auto_rank", False) else shape[0])
    config = PipelineConfig.from_options(options, slot_interval)
    config.reject_ineffective_options()
    has_rx_axis = axes[0] == "rx"
    channel = ChannelFormat(
        shape=shape[1:] if has_rx_axis else shape,
        axes=axes[1:] if has_rx_axis else axes,
        rx_antenna_count=shape[0] if has_rx_axis else 1,
        null_subcarriers=tuple(sorted(set(map(int, null_subcarriers)))),
        subband_size=subband_size,
    )
    report_format = resolve_report_format(channel, config, [codec])
    if has_rx_axis and report_format.quantity is Quantity.CHANNEL:
        report_format = ReportFormat(channel, Quantity.JOINT_CHANNEL)
    run_config = RunConfig(
        endpoint=endpoint,
        codec=load_report_codec(codec, report_format, config),
        report_format=report_format,
        pipeline_config=config,
        seed=int(seed),
        sends_ground_truth=truth,
        note=note,
        settings={"interval_ms": slot_interval and float(slot_interval)},
    )
    return Ue(run_config, ue_id, int(sequence), shape, timeout)


def _resolve_dimensions(
    codec: CodecLike, shape: Sequence[int] | None, axes: Sequence[str] | str | None
) -> tuple[Shape, Axes]:
    """Fill in the defaults of `connect`, and validate the result."""
    if isinstance(codec, Codec):
        shape = codec.shape if shape is None else shape
        axes = axes or codec.axes
    shape = _DEFAULT_SHAPE if shape is None else tuple(map(int, shape))
    if isinstance(axes, str):
        axes = [name.strip() for name in axes.split(",")]
    elif axes is None:
        default_axes = LAYER_SUBBAND_PORT if needs_precoders(str(codec)) else ("rx", *DELAY_ANGLE)
        axes = default_axes if len(shape) == len(default_axes) else default_axes[1:]
    axes = tuple(axes)
    if axes not in _SUPPORTED_AXES:
        choices = "; ".join(",".join(names) for names in dict.fromkeys(_SUPPORTED_AXES))
        raise ShapeError(f"{format_parameter('axes', axes)} must be one of {choices}")
    if len(shape) != len(axes) or min(shape) < 1:
        raise ShapeError(
            f"{format_parameter('shape', shape)} must give one positive size for each of "
            f"{' x '.join(axes)}"
        )
    return shape, axes
