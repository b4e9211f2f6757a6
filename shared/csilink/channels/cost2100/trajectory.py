"""One UE's endless, continuous and seeded sequence of channels."""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channels.cost2100.clusters import Clusters, build_clusters, count_cluster_draws
from csilink.channels.cost2100.scenarios import Scenario

BLOCK_SLOT_COUNT = 32  # slots that share one list of visible clusters
_GNB_CLUSTER_ID = -1
_FIRST_LOCAL_CLUSTER_ID = -2


class _Visibility(NamedTuple):
    """The clusters that are visible in any slot of a block.

    Far clusters have IDs from 0 up. The local ones around the UE have IDs from -2 down: one lies
    at every visibility radius along the route, and each fades into the next.
    """

    cluster_ids: Array  # (cluster,)
    anchors: Complex  # (cluster,)
    amplitudes: Array  # (slot, cluster)


def _compute_transition(depth: Array, width: float) -> Array:
    """Return the amplitude `depth` metres inside a visibility region, whose rim has `width`."""
    return np.asarray(np.sin(np.pi / 2 * np.minimum(np.maximum(depth / width, 0), 1)) ** 2)


class Trajectory:
    """A UE that crosses one random environment at constant speed, and reflects at its edge.

    Each slot is a function of the seed and the slot's index alone.
    """

    def __init__(self, scenario: Scenario, seed: int | np.random.Generator) -> None:
        rng = np.random.default_rng(seed)
        half_side = scenario.side_length / 2
        self._scenario = scenario
        self._cluster_seed = int(rng.integers(2**63))
        self._start = complex(*rng.uniform(-half_side, half_side, 2))
        self._heading = np.exp(2j * np.pi * rng.random())
        self._los_gain = np.sqrt(scenario.los_power.convert_normals(rng.standard_normal(1)))
        extent = half_side + scenario.visibility_radius
        region_area = np.pi * scenario.visibility_radius**2
        region_count = rng.poisson(scenario.cluster_count * 4 * extent**2 / region_area)
        self._region_centres = rng.uniform(-extent, extent, 2 * region_count).view(complex)
        self._latest_clusters: tuple[list[int], Clusters] | None = None

    def generate_slots(self, start: int, count: int) -> Complex:
        """Return `count` slots from `start` on, as complex64 (slot, delay, angle)."""
        end = start + count
        blocks = [
            self._generate_block(np.arange(first, min(first + BLOCK_SLOT_COUNT, end)))
            for first in range(start, end, BLOCK_SLOT_COUNT)
        ]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _compute_positions(self, distances: Array) -> Complex:
        """Return where the UE is after it has travelled `distances`."""
        side = self._scenario.side_length
        unbounded = (self._start + self._heading * distances).view(float)
        return np.asarray(abs((unbounded - side / 2) % (2 * side) - side) - side / 2).view(complex)

    def _compute_visibility(self, distances: Array, positions: Complex) -> _Visibility:
        scenario = self._scenario
        radius = scenario.visibility_radius
        search_radius = radius + distances[-1] - distances[0]
        [far_ids] = (abs(self._region_centres - positions[0]) < search_radius).nonzero()
        far_anchors = self._region_centres[far_ids]
        depths = radius - abs(far_anchors - positions[:, None])
        far_amplitudes = _compute_transition(depths, scenario.transition_width)

        progress = distances / radius
        previous = set(progress.astype(int).tolist())
        waypoints = np.array(sorted(previous | {index + 1 for index in previous}))
        separations = abs(progress[:, None] - waypoints)
        local_amplitudes = np.where(separations < 1, np.cos(np.pi / 2 * separations), 0)

        gnb_amplitudes = np.full((len(positions), 1), float(scenario.has_gnb_cluster))
        ids = np.concatenate([far_ids, _FIRST_LOCAL_CLUSTER_ID - waypoints, [_GNB_CLUSTER_ID]])
        anchors = np.concatenate([far_anchors, self._compute_positions(waypoints * radius), [0]])
        amplitudes = np.concatenate([far_amplitudes, local_amplitudes, gnb_amplitudes], axis=1)
        is_visible = amplitudes.any(axis=0)
        return _Visibility(ids[is_visible], anchors[is_visible], amplitudes[:, is_visible])

    def _get_clusters(self, visibility: _Visibility) -> Clusters:
        """Return the visible clusters, which are often those of the previous block."""
        ids = visibility.cluster_ids.tolist()
        if self._latest_clusters is None or self._latest_clusters[0] != ids:
            draws = np.empty((len(ids), count_cluster_draws(self._scenario)))
            for cluster_id, row in zip(ids, draws, strict=True):
                bit_generator = np.random.PCG64([self._cluster_seed, cluster_id % 2**63])
                np.random.Generator(bit_generator).standard_normal(out=row)
            is_local = visibility.cluster_ids < 0
            clusters = build_clusters(self._scenario, visibility.anchors, is_local, draws)
            self._latest_clusters = (ids, clusters)
        return self._latest_clusters[1]

    def _generate_block(self, slots: Array) -> Complex:
        # Imported here, so that commands which read files do not wait for numba.
        from csilink.channels.cost2100.path_sum import sum_paths

        scenario = self._scenario
        distances = slots * float(scenario.speed * scenario.interval)
        positions = self._compute_positions(distances)
        visibility = self._compute_visibility(distances, positions)
        clusters = self._get_clusters(visibility)
        los_depths = scenario.los_range - abs(positions)
        los_gains = self._los_gain * _compute_transition(los_depths, scenario.transition_width)
        return sum_paths(scenario, clusters, positions, visibility.amplitudes, los_gains)
