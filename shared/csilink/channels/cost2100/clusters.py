"""Clusters of point scatterers. Positions are complex numbers in metres, with the gNB at 0."""

import math
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channels.cost2100.scenarios import SPEED_OF_LIGHT, Scenario

_NORMAL_COUNT = 4  # of a cluster's draws, which are followed by its uniform ones
_SHARED_DRAW_COUNT = 10
_DRAWS_PER_PATH = 6
_MAX_SPREAD_DEGREES = 80


class Clusters(NamedTuple):
    """Paths that run from the gNB to a first scatterer, on to a last one, and to the UE.

    Attributes:
        departure_sines: (cluster, path). Sines of the angles at which the paths leave the gNB.
        fixed_lengths: (cluster, path). Metres from the gNB to the last scatterer.
        last_scatterers: (cluster, path). Their positions.
        gains: (cluster, path). Complex amplitudes, before path loss and power decay.
        centres: (cluster,). The centre of the last scatterers.
        centre_lengths: (cluster,). Metres from the gNB to it, by way of the first scatterers.
        power_decays: (cluster,). In dB per metre of length beyond the line of sight's.
    """

    departure_sines: Array
    fixed_lengths: Array
    last_scatterers: Complex
    gains: Complex
    centres: Complex
    centre_lengths: Array
    power_decays: Array


def count_cluster_draws(scenario: Scenario) -> int:
    """Return how many standard normal numbers determine one cluster."""
    return _SHARED_DRAW_COUNT + _DRAWS_PER_PATH * scenario.paths_per_cluster


def _convert_to_uniform(normals: Array) -> Array:
    uniforms = [math.erfc(-value / math.sqrt(2)) / 2 for value in normals.ravel().tolist()]
    return np.reshape(uniforms, normals.shape)


def _position_scatterers(
    distance: Array, turns: Array, spread_degrees: Array, depth: Array, normals: Complex
) -> tuple[Complex, Complex]:
    """Return the centres of elliptical groups seen from 0, and their scatterers' offsets."""
    direction = np.exp(2j * np.pi * turns)
    width = distance * np.tan(np.radians(np.minimum(spread_degrees, _MAX_SPREAD_DEGREES)))
    return distance * direction, (depth * normals.real + 1j * width * normals.imag) * direction


def build_clusters(scenario: Scenario, anchors: Complex, is_local: Array, draws: Array) -> Clusters:
    """Lay out clusters.

    Args:
        scenario: The environment's parameters.
        anchors: (cluster,). A local cluster is round and lies at its anchor. For a far one, the
            anchor is the centre of its visibility region.
        is_local: (cluster,). Whether it surrounds the UE or the gNB.
        draws: (cluster, draw). Standard normal numbers, `count_cluster_draws` for each.
    """
    shared = draws[:, :_SHARED_DRAW_COUNT].T[..., None]
    depth_normal, departure_normal, arrival_normal, shadowing_normal = shared[:_NORMAL_COUNT]
    uniforms = _convert_to_uniform(shared[_NORMAL_COUNT:])
    bounce_uniform, link_uniform, first_radius, first_turns, last_radius, last_turns = uniforms
    by_path = draws[:, _SHARED_DRAW_COUNT:].view(complex).reshape(len(draws), 3, -1)
    first_normals, last_normals, gain_normals = by_path.swapaxes(0, 1)
    anchors = anchors[:, None]
    is_local = is_local[:, None]

    depth = SPEED_OF_LIGHT / 2 * scenario.delay_spread.convert_normals(depth_normal)
    first_centre, first_offsets = _position_scatterers(
        scenario.max_cluster_distance * first_radius,
        scenario.sector_fraction * first_turns,
        scenario.departure_spread.convert_normals(departure_normal),
        depth,
        first_normals,
    )
    last_centre, last_offsets = _position_scatterers(
        scenario.max_cluster_distance * last_radius,
        last_turns,
        scenario.arrival_spread.convert_normals(arrival_normal),
        depth,
        last_normals,
    )
    first_centre = np.where(is_local, anchors, first_centre)
    first_offsets = np.where(is_local, depth * first_normals, first_offsets)
    is_twin = ~is_local & (bounce_uniform >= scenario.single_bounce_fraction)
    last_centre = np.where(is_twin, anchors + last_centre, first_centre)
    last_offsets = np.where(is_twin, last_offsets, first_offsets)

    excess_delay = (scenario.min_link_delay - scenario.mean_link_delay) * np.log(link_uniform)
    link_length = np.where(is_twin, SPEED_OF_LIGHT * (scenario.min_link_delay + excess_delay), 0)
    shadowing = 10 ** (scenario.shadowing / 20 * shadowing_normal)
    amplitude = np.where(is_local, math.sqrt(scenario.local_power), shadowing)
    first_scatterers = first_centre + first_offsets
    return Clusters(
        departure_sines=np.sin(np.angle(first_scatterers)),
        fixed_lengths=abs(first_scatterers) + link_length,
        last_scatterers=last_centre + last_offsets,
        gains=amplitude / math.sqrt(2 * scenario.paths_per_cluster) * gain_normals,
        centres=last_centre.ravel(),
        centre_lengths=(abs(first_centre) + link_length).ravel(),
        power_decays=np.where(is_local, 0, scenario.power_decay / SPEED_OF_LIGHT).ravel(),
    )
