"""Routes for the CSI of one slot: the reconstruction as a file, and heat maps."""

import io
import json
import math
from sqlite3 import Row
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Response

from csilink.arrays import Complex
from csilink.csi.quantity import Quantity
from csilink_gnb.store.schema import Snapshot
from csilink_gnb.web.parameters import MAX_INTEGER, Gnb, Run
from csilink_gnb.web.schemas import HeatMaps

router = APIRouter(prefix="/api/v1/ues/{id}", tags=["Matrices"])

_MAX_HEAT_MAP_SIZE = 128  # values along each axis
_POWER_FLOOR = 1e-8  # relative to the peak

SlotNumber = Annotated[
    int | None,
    Query(ge=0, le=MAX_INTEGER, description="By default the latest. Others need `--store-csi`."),
]
MatrixIndex = Annotated[
    int | None,
    Query(ge=0, le=MAX_INTEGER, description="The receive antenna or layer, counted from 0."),
]


def _find_snapshot(gnb: Gnb, run: Run, slot: SlotNumber = None) -> Snapshot:
    """Return the matrices of `slot`, or else the latest ones. Raise HTTP 404 if there are none."""
    if slot is not None and (stored := gnb.reader.read_csi(run, slot)):
        return stored
    latest = gnb.get_latest_snapshot(run["run"]) or gnb.reader.read_latest_snapshot(run)
    if latest and slot in (None, latest.slot):
        return latest
    if slot is None:
        raise HTTPException(404, f"no matrices of run {run['run']} are stored")
    if slot >= run["next_slot"]:
        cause = f"run {run['run']} has no slot {slot}; its next slot is {run['next_slot']}"
    else:
        cause = (
            f"the matrices of slot {slot} of run {run['run']} were not stored; "
            "the gNB keeps only the latest slot's, unless it runs with --store-csi"
        )
    raise HTTPException(404, cause)


SlotSnapshot = Annotated[Snapshot, Depends(_find_snapshot)]


def _select_matrix(run: Row, h: Complex, index: int) -> Complex:
    """Return matrix `index` of `h`, which is (rx or layer, row, column) or a single matrix."""
    matrices = h.reshape(-1, *h.shape[-2:])
    if index >= len(matrices):
        shape = f"shape {run['shape']} with axes {run['axes']}"
        raise HTTPException(422, f"index must be below {len(matrices)} for {shape}, not {index}")
    matrix: Complex = matrices[index]
    return matrix


@router.get(
    "/reconstruction.npy",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def get_reconstruction(run: Run, snapshot: SlotSnapshot, index: MatrixIndex = None) -> Response:
    """The gNB's CSI in one slot, for `numpy.load`. The header X-Slot gives the slot.

    It has the run's `shape`, unless `index` selects one matrix.
    """
    h = snapshot.reconstruction
    file_name = f"{run['ue']}-run{run['run']}-slot{snapshot.slot}"
    if index is not None:
        h = _select_matrix(run, h, index)
        file_name += f"-index{index}"
    file = io.BytesIO()
    np.save(file, h)
    headers = {
        "X-Slot": str(snapshot.slot),
        "Content-Disposition": f'attachment; filename="{file_name}.npy"',
    }
    return Response(file.getvalue(), headers=headers, media_type="application/octet-stream")


@router.get("/heatmaps")
def get_heat_maps(run: Run, snapshot: SlotSnapshot, index: MatrixIndex = None) -> HeatMaps:
    """The ground truth, reconstruction and error of one slot, and of one antenna or layer."""
    ground_truth = snapshot.ground_truth
    reconstruction = snapshot.reconstruction
    if ground_truth is not None and run["quantity"] == Quantity.PRECODER:
        # A precoder's phase is arbitrary, so align each subband's with the ground truth.
        phases = np.angle(np.vecdot(reconstruction, ground_truth))
        reconstruction = reconstruction * np.exp(1j * phases)[..., None]
    peak = float(abs(reconstruction if ground_truth is None else ground_truth).max()) or 1
    cell_shape = [math.ceil(size / _MAX_HEAT_MAP_SIZE) for size in reconstruction.shape[-2:]]

    def compute_power_db(h: Complex) -> Any:
        power = abs(_select_matrix(run, h, index or 0).astype(complex) / peak) ** 2
        for axis, step in enumerate(cell_shape):
            power = np.maximum.reduceat(power, range(0, power.shape[axis], step), axis)
        return (10 * np.log10(power + _POWER_FLOOR)).round(1).tolist()

    return HeatMaps(
        slot=snapshot.slot,
        axes=json.loads(run["axes"])[-2:],
        cell=cell_shape,
        truth=None if ground_truth is None else compute_power_db(ground_truth),
        reconstruction=compute_power_db(reconstruction),
        error=None if ground_truth is None else compute_power_db(ground_truth - reconstruction),
        index=(index or 0) if reconstruction.ndim == 3 else None,
    )
