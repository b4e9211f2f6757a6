"""The cluster model's scenarios as a `Source`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from pydantic import Field

from csilink.arrays import DELAY_ANGLE, Complex
from csilink.channels.array_errors import ArrayErrorOptions
from csilink.channels.cost2100.scenarios import SCENARIOS
from csilink.channels.cost2100.trajectory import BLOCK_SLOT_COUNT, Trajectory
from csilink.channels.generated import GeneratedSource, create_drop_rng
from csilink.spec import parse_spec


class Cost2100Options(ArrayErrorOptions):
    """The settings of `outdoor` and `indoor`.

    Attributes:
        speed: The UE's speed in m/s. The default depends on the scenario.
        interval: Between slots, in ms.
        antennas: Size of the gNB's line array.
        delays: Number of delay taps kept.
    """

    speed: float | None = Field(default=None, ge=0, le=500)
    interval: float = Field(default=40, gt=0, le=10_000)
    antennas: int = Field(default=32, ge=1, le=1024)
    delays: int = Field(default=32, ge=1, le=1024)


class Cost2100Source(GeneratedSource):
    """Endless sequences, each in an environment of its own."""

    def __init__(self, text: str) -> None:
        self.model, values = parse_spec(text)
        scenario = SCENARIOS[self.model]
        options = Cost2100Options.read(self.model, {"speed": scenario.speed, **values})
        self._scenario = replace(
            scenario,
            speed=scenario.speed if options.speed is None else options.speed,
            interval=options.interval / 1000,
            antennas=options.antennas,
            delays=options.delays,
        )
        self.options = options
        self.array = options.antennas
        self.name = text
        self.layout = "cluster model after COST 2100"
        self.shape = (options.delays, options.antennas)
        self.axes = DELAY_ANGLE
        self.interval_ms = options.interval

    def generate_ideal_blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        trajectory = Trajectory(self._scenario, create_drop_rng(seed, drop))
        for start in range(0, slots, BLOCK_SLOT_COUNT) if slots else count(0, BLOCK_SLOT_COUNT):
            slot_count = min(BLOCK_SLOT_COUNT, slots - start) if slots else BLOCK_SLOT_COUNT
            yield trajectory.generate_slots(start, slot_count)[:, None]
