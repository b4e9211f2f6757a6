"""TR 38.901 channels from Sionna, in the setting that 3GPP uses to study CSI compression."""

import importlib.metadata
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from csilink.arrays import SUBCARRIER_ANTENNA, Array, Complex
from csilink.channels import numerology
from csilink.channels.array_errors import ArrayErrorOptions
from csilink.channels.generated import GeneratedSource, create_drop_rng
from csilink.csi.panel import Panel, PanelText
from csilink.errors import ChannelError, SpecError
from csilink.spec import parse_spec, require_one_of

MODELS = ("uma", "umi", *(f"cdl-{letter}" for letter in "abcde"))
MAX_SLOT_COUNT = 2000  # Sionna makes a drop in one piece, at about 0.3 MB per slot and 32 ports
_DEFAULT_SLOT_COUNT = 200
_BLOCK_COEFFICIENT_COUNT = 1 << 20
_UE_ANTENNA_COUNT = 4
_ELEMENTS_PER_PORT = 4
_VERTICAL_ELEMENT_SPACING = 0.8  # wavelengths
_INTER_SITE_DISTANCE = 200  # m
_CDL_DELAY_SPREAD = 300e-9  # s
_PEDESTRIAN_SPEED = 3 / 3.6  # m/s
_VEHICLE_SPEED = 30 / 3.6  # m/s
_VEHICLE_PERIOD = 5  # one drop in this many is a vehicle
_MAX_INDOOR_SPEED = 1  # m/s
_CACHED_DROP_COUNT = 4  # so that a few threads do not evict each other's drop

_SIONNA_LOCK = threading.Lock()


class Tr38901Options(ArrayErrorOptions):
    """The settings of a TR 38.901 source.

    Attributes:
        version: Of TR 38.901.
        carrier: In GHz.
        speed: In m/s. Without it, every fifth UE drives outdoors at 30 km/h, and the others walk
            indoors at 3 km/h.
        interval: Between slots, in ms.
        panel: The gNB's dual-polarised ports, as N1xN2.
        bandwidth: In MHz.
        subcarrier_spacing: In kHz. By default the smallest that NR allows for the bandwidth.
        subband_size: In resource blocks. By default the smaller of the two that NR allows.
        precoders_per_subband: R of TS 38.214: 2 gives a precoder to each half subband.
    """

    version: Literal["16.1", "19.2"] = "19.2"
    carrier: float = Field(default=2, ge=0.5, le=100)
    speed: float | None = Field(default=None, ge=0, le=150)
    interval: float = Field(default=5, gt=0, le=1000)
    panel: PanelText = "8x2"
    bandwidth: float = Field(default=10, gt=0, le=100)
    subcarrier_spacing: (
        Annotated[int, AfterValidator(require_one_of(*numerology.SUBCARRIER_SPACINGS))] | None
    ) = None
    subband_size: int | None = None
    precoders_per_subband: Annotated[int, AfterValidator(require_one_of(1, 2))] = 1


class _Paths(NamedTuple):
    gains: Complex  # (slot, rx, path, port)
    delays: Array  # (path,), in seconds


class Tr38901Source(GeneratedSource):
    """Drops of a UE with four antennas. Each row is one resource block, sampled once."""

    options: Tr38901Options
    receivers = _UE_ANTENNA_COUNT

    def __init__(self, text: str) -> None:
        self.model, values = parse_spec(text)
        options = Tr38901Options.read(self.model, values)
        bandwidth = options.bandwidth
        spacing = options.subcarrier_spacing or numerology.select_subcarrier_spacing(bandwidth)
        try:
            row_count = numerology.get_resource_block_count(bandwidth, spacing)
            subband_size = numerology.resolve_subband_size(row_count, options.subband_size)
            if subband_size == row_count and options.precoders_per_subband > 1:
                raise ValueError(
                    "precoders_per_subband=2 needs subbands, which TS 38.214 Table 5.2.1.4-2 "
                    f"gives from 24 resource blocks on; this band has {row_count}"
                )
        except ValueError as error:
            raise SpecError(f"{self.model}: {error}") from None
        if not find_spec("sionna"):
            raise ChannelError(
                f"{self.model} needs Sionna; in the csilink checkout, run: pip install '.[sionna]'"
            )
        resolved = {"subcarrier_spacing": spacing, "subband_size": subband_size}
        self.options = options.model_copy(update=resolved)
        self.array = Panel.parse(options.panel)
        self.name = text
        self.layout = (
            f"TR 38.901 V{options.version}, by Sionna; {bandwidth:g} MHz at {spacing} kHz, "
            f"{row_count} resource blocks in subbands of {subband_size}"
        )
        self.shape = (row_count, self.array.ports)
        self.axes = SUBCARRIER_ANTENNA
        self.interval_ms = options.interval
        self.subband_size = subband_size // options.precoders_per_subband
        self._row_spacing_hz = numerology.SUBCARRIERS_PER_RESOURCE_BLOCK * spacing * 1e3

    def resolve_slot_count(self, requested: int | None, default: int) -> int:
        if requested and requested > MAX_SLOT_COUNT:
            raise ChannelError(
                f"a drop of {self.model} has at most {MAX_SLOT_COUNT} slots; raise `count` instead"
            )
        return requested or min(default, _DEFAULT_SLOT_COUNT)

    def list_library_versions(self) -> list[str]:
        import sionna

        versions = [sionna.__version__, importlib.metadata.version("torch")]
        return super().list_library_versions() + versions

    def generate_ideal_blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        slot_count = self.resolve_slot_count(slots, _DEFAULT_SLOT_COUNT)
        with _SIONNA_LOCK:
            paths = _generate_paths(self.model, self.options, drop, seed, slot_count)
        row_count, port_count = self.shape
        frequencies = (np.arange(row_count) - row_count // 2) * self._row_spacing_hz
        phasors = np.exp(-2j * np.pi * np.outer(frequencies, paths.delays)).astype(np.complex64)
        block_size = _BLOCK_COEFFICIENT_COUNT // (_UE_ANTENNA_COUNT * row_count * port_count)
        for start in range(0, slot_count, block_size):
            yield phasors @ paths.gains[start : start + block_size]


@contextmanager
def _isolate_sionna(seed: int) -> Iterator[None]:
    """Run Sionna on the CPU in single precision from `seed`, then restore all global state.

    Sionna has one configuration per process. Setting its seed replaces its generators and reseeds
    torch's, and so does its first import. The caller holds `_SIONNA_LOCK`.
    """
    import torch

    with torch.random.fork_rng(devices=range(torch.cuda.device_count())), torch.device("cpu"):
        from sionna.phy import config

        saved_state = dict(vars(config))
        try:
            config.device = "cpu"
            config.precision = "single"
            config.seed = seed
            yield
        finally:
            vars(config).update(saved_state)


@lru_cache(_CACHED_DROP_COUNT)
def _generate_paths(
    model: str, options: Tr38901Options, drop: int, seed: int, slot_count: int
) -> _Paths:
    """Run Sionna for one drop. The cache serves the sequences of the UE's other antennas."""
    rng = create_drop_rng(seed, drop)
    speed = options.speed
    if speed is None:
        speed = _PEDESTRIAN_SPEED if drop % _VEHICLE_PERIOD else _VEHICLE_SPEED
    with _isolate_sionna(int(rng.integers(2**31))):
        heading = rng.uniform(0, 2 * np.pi)
        gains, delays = _run_model(model, options, speed, heading, slot_count)
    by_element = gains[0, 0, :, 0].numpy()  # (rx, element, path, slot)
    by_port = by_element.reshape(_UE_ANTENNA_COUNT, -1, _ELEMENTS_PER_PORT, *by_element.shape[2:])
    port_gains = by_port.sum(axis=2) / _ELEMENTS_PER_PORT**0.5
    return _Paths(np.ascontiguousarray(port_gains.transpose(3, 0, 2, 1)), delays[0, 0, 0].numpy())


def _run_model(
    model: str, options: Tr38901Options, speed: float, heading: float, slot_count: int
) -> Any:
    """Return Sionna's (a, tau). `heading`, in radians, is for CDL; the others draw their own."""
    import torch
    from sionna.phy.channel import gen_single_sector_topology, tr38901

    carrier_hz = options.carrier * 1e9
    slot_rate_hz = 1000 / options.interval
    panel = Panel.parse(options.panel)
    gnb_array = tr38901.PanelArray(
        _ELEMENTS_PER_PORT * panel.n2,
        panel.n1,
        "dual",
        "cross",
        "38.901",
        carrier_hz,
        element_vertical_spacing=_VERTICAL_ELEMENT_SPACING,
    )
    ue_array = tr38901.PanelArray(1, _UE_ANTENNA_COUNT // 2, "dual", "cross", "omni", carrier_hz)
    if model.startswith("cdl"):
        link = tr38901.CDL(
            model[-1].upper(),
            _CDL_DELAY_SPREAD,
            carrier_hz,
            ue_array,
            gnb_array,
            ut_velocity=speed * torch.tensor([np.cos(heading), np.sin(heading), 0]).float(),
            spec_version=options.version,
        )
        return link(1, slot_count, slot_rate_hz)
    cell_model = tr38901.UMa if model == "uma" else tr38901.UMi
    cell = cell_model(
        carrier_hz, "low", ue_array, gnb_array, "downlink", spec_version=options.version
    )
    topology = gen_single_sector_topology(
        batch_size=1,
        num_ut=1,
        scenario=model,
        isd=_INTER_SITE_DISTANCE,
        indoor_probability=float(speed < _MAX_INDOOR_SPEED),
        min_ut_velocity=speed,
        max_ut_velocity=speed,
    )
    cell.set_topology(*topology)
    return cell(slot_count, slot_rate_hz)
