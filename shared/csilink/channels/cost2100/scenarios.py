"""Parameters of the cluster model, after COST 2100 (Liu et al., 2012). Units are SI."""

from dataclasses import dataclass

from csilink.arrays import Array

SPEED_OF_LIGHT = 299_792_458.0


@dataclass(frozen=True)
class Spread:
    """The distribution of a cluster's spread.

    Attributes:
        median: Its median.
        deviation: Its standard deviation, in dB if it is log-normal.
        log_normal: Whether it is log-normal, or else the magnitude of a normal variable.
    """

    median: float
    deviation: float
    log_normal: bool

    def convert_normals(self, normals: Array) -> Array:
        """Turn standard normal numbers into draws of this distribution."""
        if self.log_normal:
            return self.median * 10 ** (self.deviation / 10 * normals)
        return abs(self.median + self.deviation * normals)


@dataclass(frozen=True)
class Scenario:
    """One kind of environment, and how a UE moves through it and samples it."""

    carrier: float  # Hz
    side_length: float  # of the square that the UE stays in, with the gNB at its centre
    speed: float
    cluster_count: float  # far clusters that are visible at once, on average
    paths_per_cluster: int
    single_bounce_fraction: float  # of the far clusters; the others are twin clusters
    max_cluster_distance: float
    visibility_radius: float  # of the region in which a cluster is visible
    transition_width: float  # of that region's rim, over which the cluster fades
    delay_spread: Spread
    departure_spread: Spread  # degrees
    arrival_spread: Spread  # degrees
    mean_link_delay: float  # between the two halves of a twin cluster
    min_link_delay: float
    power_decay: float  # dB per second of delay beyond the line of sight's
    shadowing: float  # standard deviation in dB
    los_range: float  # distance up to which there is a line of sight; 0 for none
    los_power: Spread  # relative to all other paths
    has_gnb_cluster: bool
    sector_fraction: float = 1  # of the circle around the gNB in which the far clusters lie
    local_power: float = 1  # of a local cluster, relative to a far one with no excess delay
    interval: float = 0.04  # between slots
    bandwidth: float = 20e6
    subcarriers: int = 1024
    delays: int = 32  # taps kept
    antennas: int = 32


SCENARIOS = {
    "outdoor": Scenario(
        carrier=300e6,
        side_length=400,
        speed=0.9,
        cluster_count=6,
        paths_per_cluster=27,
        single_bounce_fraction=0.1,
        max_cluster_distance=500,
        visibility_radius=32.8,
        transition_width=16.8,
        delay_spread=Spread(139e-9, 3.66, log_normal=True),
        departure_spread=Spread(14.6, 2.43, log_normal=True),
        arrival_spread=Spread(14.8, 2.68, log_normal=True),
        mean_link_delay=854e-9,
        min_link_delay=48e-9,
        power_decay=12.1e6,
        shadowing=2.05,
        los_range=343,
        los_power=Spread(10**-0.47, 2, log_normal=True),
        has_gnb_cluster=False,
    ),
    "indoor": Scenario(
        carrier=5.3e9,
        side_length=20,
        speed=0.001,
        cluster_count=3.8,
        paths_per_cluster=3,
        single_bounce_fraction=0,
        max_cluster_distance=30,
        visibility_radius=2.72,
        transition_width=1,
        delay_spread=Spread(3e-9, 0.6e-9, log_normal=False),
        departure_spread=Spread(3, 2, log_normal=False),
        arrival_spread=Spread(4, 2, log_normal=False),
        mean_link_delay=107e-9,
        min_link_delay=34e-9,
        power_decay=69e6,
        shadowing=0,
        los_range=0,
        los_power=Spread(0, 0, log_normal=False),
        has_gnb_cluster=True,
    ),
}
