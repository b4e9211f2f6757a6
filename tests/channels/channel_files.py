"""Reference channels, and writers of the containers that users have."""

import re
import shlex

import h5py
import numpy as np
import pytest
import typer
from scipy.io import savemat

from csilink import ChannelError, open_source
from csilink_lab.cli.main import app

DELAY_ANGLE = ("delay", "angle")
SUBCARRIER_ANTENNA = ("subcarrier", "antenna")
FREQUENCY_AXES = "sequence,slot,subcarrier,antenna"
GUARD_BINS = (0, 1, 2, 3, 32, 61, 62, 63)

_rng = np.random.default_rng(5)
PATH_DELAYS = _rng.uniform(0.1e-6, 1e-6, (4, 6))  # (sequence, path)
_doppler = np.exp(2j * np.pi * np.arange(10)[:, None] * _rng.uniform(-0.05, 0.05, (4, 1, 6)))
_steering = np.exp(-1j * np.pi * _rng.uniform(-0.8, 0.8, (4, 1, 6, 1)) * np.arange(32))
_amplitudes = _rng.normal(size=(4, 1, 6)) + 1j * _rng.normal(size=(4, 1, 6))
PATH_GAINS = (_amplitudes * _doppler)[..., None] * _steering  # (sequence, slot, path, antenna)


def compute_response(subcarrier_count, bandwidth_hz=20e6):
    """The reference paths as (sequence, slot, subcarrier, antenna)."""
    frequencies = (np.arange(subcarrier_count) / subcarrier_count - 0.5) * bandwidth_hz
    phasors = np.exp(-2j * np.pi * frequencies[:, None] * PATH_DELAYS[:, None, None])
    return phasors @ PATH_GAINS


RESPONSE = compute_response(64)
# Single slots of (delay, angle), with parts within +-0.5, as CsiNet's set has them.
TAPS = np.fft.ifft2(compute_response(256))[:, :, :32].reshape(40, 1, 32, 32)
TAPS /= 2 * abs(TAPS).max()


def draw_noise(*shape):
    """Values that stay exact when 0.5 is added and subtracted."""
    parts = np.random.default_rng(shape).uniform(-0.4, 0.4, (*shape, 2))
    return (parts * 256).round().view(complex)[..., 0] / 256


def stack_parts(h, axis):
    return np.stack([h.real, h.imag], axis)


def _write_v73_value(group, name, value):
    if value.dtype.names:
        node = group.create_group(name)
        node.attrs["MATLAB_class"] = np.bytes_("struct")
        for field in value.dtype.names:
            _write_v73_value(node, field, value[field] if value.size > 1 else value[field].item())
        return node
    stored = np.ascontiguousarray(value.T)
    if value.dtype == object:
        cells = group.file.require_group("#refs#")
        references = [_write_v73_value(cells, str(len(cells)), cell).ref for cell in stored.flat]
        stored = np.array(references, h5py.ref_dtype).reshape(stored.shape)
    elif np.iscomplexobj(value):
        stored = stored.view([("real", "f8"), ("imag", "f8")])
    node = group.create_dataset(name, data=stored)
    node.attrs["MATLAB_class"] = np.bytes_("cell" if value.dtype == object else "double")
    return node


def save_v73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            _write_v73_value(file, name, array)


def save_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


MATLAB_WRITERS = {"v5.mat": lambda path, **arrays: savemat(path, arrays), "v73.mat": save_v73}
WRITERS = {
    **MATLAB_WRITERS,
    "file.h5": save_h5,
    "file.npz": np.savez,
    "compressed.npz": np.savez_compressed,
}
SINGLE_ARRAY_WRITERS = {
    **WRITERS,
    "file.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
}


def make_cells(arrays):
    cells = np.empty((1, len(arrays)), object)
    for index, array in enumerate(arrays):
        cells[0, index] = array
    return cells


def make_structs(**fields):
    cells = {name: make_cells(arrays) for name, arrays in fields.items()}
    structs = np.zeros(next(iter(cells.values())).shape, [(name, object) for name in cells])
    for name, values in cells.items():
        structs[name] = values
    return structs


def read_sequences(origin, **options):
    """All that `open_source` yields, as (sequence, slot, *shape)."""
    source = open_source(origin, **options)
    sequence_count = source.resolve_sequence_count(None, 0)
    return np.array([list(source.sequence(index)) for index in range(sequence_count)])


def get_advice(origin, match, **options):
    """The options that a refusal tells the user to add, read from its message."""
    with pytest.raises(ChannelError, match=match) as error:
        open_source(origin, **options)
    advice = re.search(r"; add ((`[^`]+` ?)+)", str(error.value))[1]
    parameters = re.findall(r"`(\w+)=([^`]+)`", advice)
    return {name: value.strip("'") for name, value in parameters}


def run_in_process(capsys, *arguments):
    """Run a command without starting Python again, and return its output."""
    command = typer.main.get_command(app)
    command.main([*map(str, arguments)], prog_name="csilink", standalone_mode=False)
    return capsys.readouterr().out


def read_with_command(command):
    """The sequences that a command line of the form `csilink eval --channel ...` reads."""
    words = shlex.split(command)
    assert words[:2] == ["csilink", "eval"]
    flags = dict(zip(words[2::2], words[3::2], strict=True))
    channel = flags.pop("--channel")
    return read_sequences(channel, **{k[2:].replace("-", "_"): v for k, v in flags.items()})
