"""Containers, known layouts and named axes all give the channels that were saved."""

import pickle
import zipfile

import h5py
import numpy as np
import pytest
from channel_files import (
    DELAY_ANGLE,
    FREQUENCY_AXES,
    MATLAB_WRITERS,
    RESPONSE,
    SINGLE_ARRAY_WRITERS,
    SUBCARRIER_ANTENNA,
    WRITERS,
    draw_noise,
    get_advice,
    make_cells,
    make_structs,
    read_sequences,
    save_h5,
    save_v73,
    stack_parts,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from csilink import ChannelError, SpecError, open_source
from harness import get_error_line

# The variable, the (sequence, slot, row, column) shape, its axes, and how it is stored.
KNOWN_LAYOUTS = [
    ("HT", (3, 1, 32, 32), DELAY_ANGLE, lambda h: stack_parts(h.mT, 1).reshape(3, -1) + 0.5),
    ("Hur_down", (3, 4, 6, 5), DELAY_ANGLE, lambda h: h.mT),
    ("H_train", (3, 1, 16, 32), DELAY_ANGLE, lambda h: stack_parts(h[:, 0], 1) + 0.5),
    ("H_train", (3, 1, 16, 32), DELAY_ANGLE, lambda h: stack_parts(h, 1).reshape(3, -1) + 0.5),
    ("H_test", (2, 1, 126, 128), DELAY_ANGLE, lambda h: stack_parts(h[:, 0], 3) + 0.5),
    ("H_4T4R", (3, 1, 24, 16), DELAY_ANGLE, lambda h: stack_parts(h[:, 0], 3) + 0.5),
    ("W", (3, 1, 13, 32), ("subband", "port"), lambda h: h[:, 0].mT),
    ("W", (3, 1, 12, 8), ("subband", "port"), lambda h: h[:, 0].mT),
    ("h_freq", (2, 4, 12, 5), SUBCARRIER_ANTENNA, lambda h: h.transpose(0, 3, 1, 2)[None, :, None]),
    (
        "h_freq",
        (6, 4, 12, 5),
        SUBCARRIER_ANTENNA,
        lambda h: h.reshape(3, 1, 2, 1, 4, 12, 5).transpose(0, 1, 2, 3, 6, 4, 5),
    ),
]


@pytest.mark.parametrize("container", WRITERS)
@pytest.mark.parametrize(("name", "shape", "axes", "store"), KNOWN_LAYOUTS)
def test_known_layouts(tmp_path, container, name, shape, axes, store):
    h = draw_noise(*shape)
    WRITERS[container](tmp_path / container, **{name: store(h), "tau": draw_noise(99, 99)})
    assert open_source(tmp_path / container).axes == axes
    assert_array_equal(read_sequences(tmp_path / container), h)


def test_axes_rename_a_known_layout_and_keep_its_offset(tmp_path):
    h = draw_noise(3, 1, 32, 32)
    savemat(tmp_path / "h.mat", {"HT": stack_parts(h, 1).reshape(3, -1) + 0.5})
    assert_array_equal(read_sequences(tmp_path / "h.mat", axes="sequence,reim,delay,angle"), h)


@pytest.mark.parametrize("container", SINGLE_ARRAY_WRITERS)
@pytest.mark.parametrize(
    ("axes", "slot_count", "store"),
    [
        ("subcarrier,slot,rx,antenna", 4, lambda h: h.transpose(2, 1, 0, 3)),
        ("subcarrier,rx,antenna,slot", 4, lambda h: h.transpose(2, 0, 3, 1)),
        ("sequence,rx,antenna,subcarrier", 1, lambda h: h.reshape(3, 2, 12, 5).mT),
        ("slot, RX, antenna, reim, subcarrier", 4, lambda h: stack_parts(h.swapaxes(0, 1).mT, 3)),
        ("rx,slot,subcarrier,antenna", 4, lambda h: h[None, :, :, None]),
        (
            "sequence:slot=4,subcarrier,antenna=5:reim=2",
            4,
            lambda h: h.view(float).reshape(24, 12, 10),
        ),
    ],
)
def test_named_axes(tmp_path, container, axes, slot_count, store):
    h = draw_noise(6, slot_count, 12, 5)
    SINGLE_ARRAY_WRITERS[container](tmp_path / container, x=store(h))
    assert_array_equal(read_sequences(tmp_path / container, axes=axes), h)


@given(st.permutations(range(6)), st.lists(st.sampled_from(",:"), min_size=5, max_size=5))
def test_any_order_and_flattening_of_axes_reads_the_same(order, separators):
    names = ["reim", "sequence", "rx", "slot", "subcarrier", "antenna"]
    h = draw_noise(3, 2, 4, 6, 5)
    stored = stack_parts(h, 0).transpose(order)
    parts = [f"{names[axis]}={size}" for axis, size in zip(order, stored.shape, strict=True)]
    axes = "".join(map(str.__add__, parts, [*separators, ""], strict=True))
    shape = [np.prod([int(p.split("=")[1]) for p in a.split(":")]) for a in axes.split(",")]
    assert_array_equal(read_sequences(stored.reshape(shape), axes=axes), h.reshape(6, 4, 6, 5))


@pytest.mark.parametrize(
    ("axes", "transformed_axis"),
    [("sequence,slot,delay,antenna", 2), ("sequence,slot,subcarrier,angle", 3)],
)
def test_mixed_domains_become_frequency_responses(axes, transformed_axis):
    stored = np.fft.ifft(RESPONSE, axis=transformed_axis, norm="ortho")
    assert open_source(stored, axes=axes).axes == SUBCARRIER_ANTENNA
    assert_allclose(read_sequences(stored, axes=axes), RESPONSE, atol=1e-12)


@pytest.mark.parametrize(
    ("parts", "order"),
    [
        ("column=8:row=2:polarization=2", (3, 4, 2)),
        ("polarization=2:row=2:column=8", (2, 4, 3)),
    ],
)
def test_panel_parts_give_the_port_order_of_the_codebooks(parts, order):
    h = draw_noise(3, 1, 13, 32)
    stored = h.reshape(3, 13, 2, 8, 2).transpose(0, 1, *order).reshape(3, 13, 32)
    assert open_source(stored, axes=f"sequence,subband,{parts}").axes == ("subband", "port")
    assert_array_equal(read_sequences(stored, axes=f"sequence,subband,{parts}"), h)


def test_layers_of_stored_precoders_stay_together():
    w = draw_noise(3, 5, 2, 13, 8)
    source = open_source(w.transpose(0, 1, 4, 2, 3), axes="sequence,slot,port,layer,subband")
    assert (source.axes, source.shape) == (("layer", "subband", "port"), (2, 13, 8))
    assert_array_equal(next(source.blocks(1, 0, None)), w[1][:, None])


@pytest.mark.parametrize("container", WRITERS)
def test_real_and_imaginary_parts_in_two_variables(tmp_path, container):
    path = tmp_path / container
    WRITERS[container](path, H_real=RESPONSE.real, H_imag=RESPONSE.imag)
    advice = get_advice(path, "one part", variable="H_imag", axes=FREQUENCY_AXES)
    assert advice["variable"] == get_advice(path, "no known layout")["variable"]
    assert_array_equal(read_sequences(path, **advice, axes=FREQUENCY_AXES), RESPONSE)
    assert_array_equal(read_sequences(path, axes=FREQUENCY_AXES), RESPONSE)


@pytest.mark.parametrize("fields", [("re", "im"), ("Real", "IMAG"), ("im", "re"), ("I", "Q")])
def test_records_of_integers_are_complex(tmp_path, fields):
    h = draw_noise(2, 3, 8, 4) * 256
    records = np.zeros(h.shape, [(field, "<i2") for field in fields])
    for field in fields:
        records[field] = h.real if field in ("re", "Real", "I") else h.imag
    save_h5(tmp_path / "h.h5", H=records)
    np.save(tmp_path / "h.npy", records)
    for name in ("h.h5", "h.npy"):
        assert_array_equal(read_sequences(tmp_path / name, axes=FREQUENCY_AXES), h)


def test_a_field_of_a_table_is_a_variable(tmp_path):
    packets = np.zeros(10, [("time", "f8"), ("csi", "c16", (64, 32))])
    packets["csi"] = RESPONSE[0]
    np.save(tmp_path / "log.npy", packets)
    h = read_sequences(tmp_path / "log.npy", variable="log.csi", axes="slot,subcarrier,antenna")
    assert_array_equal(h, RESPONSE[:1])


@pytest.mark.parametrize("container", MATLAB_WRITERS)
def test_cells_and_struct_arrays_are_the_first_axis(tmp_path, container):
    path = tmp_path / container
    positions = np.ones((4, 1, 2))
    structs = make_structs(channel=RESPONSE[::-1], position=positions)
    MATLAB_WRITERS[container](path, H=make_cells(RESPONSE), ue=structs, positions=positions[:, 0])
    assert_array_equal(read_sequences(path, variable="H", axes=FREQUENCY_AXES), RESPONSE)
    for name in ("ue.channel", "ue/channel"):
        assert_array_equal(read_sequences(path, variable=name, axes=FREQUENCY_AXES), RESPONSE[::-1])
    with pytest.raises(ChannelError, match=r"`variable='H'` or `variable='ue/channel'`$"):
        open_source(path, axes=FREQUENCY_AXES)


@pytest.mark.parametrize("container", MATLAB_WRITERS)
def test_cells_of_different_shapes_are_read_one_by_one(tmp_path, container):
    path = tmp_path / container
    MATLAB_WRITERS[container](path, H=make_cells([RESPONSE[0], RESPONSE[1, :7]]))
    with pytest.raises(ChannelError, match=r"differ in shape.*H/2: complex \(7, 64, 32\)"):
        open_source(path, "H", FREQUENCY_AXES)
    h = read_sequences(path, variable="H/2", axes="slot,subcarrier,antenna")
    assert_array_equal(h, RESPONSE[1:2, :7])


def test_numbered_variables_are_stacked_in_numeric_order(tmp_path):
    h = draw_noise(11, 2, 8, 4)
    with h5py.File(tmp_path / "h.h5", "w") as file:
        for index, sequence in enumerate(h):
            file[f"ue_{index}/H"] = sequence
    assert_array_equal(read_sequences(tmp_path / "h.h5", variable="ue_*.H", axes=FREQUENCY_AXES), h)


@pytest.mark.parametrize("container", MATLAB_WRITERS)
def test_matlab_drops_trailing_axes_of_length_one(tmp_path, container):
    MATLAB_WRITERS[container](tmp_path / container, Hest=RESPONSE[0, :, :, 0].T)
    h = read_sequences(tmp_path / container, axes="subcarrier,slot,rx,antenna")
    assert_array_equal(h, RESPONSE[:1, :, :, :1])


def test_axes_select_the_only_matrix_beside_a_vector(tmp_path):
    np.savez(tmp_path / "h.npz", H=RESPONSE, frequencies=np.arange(64.0))
    assert_array_equal(read_sequences(tmp_path / "h.npz", axes=FREQUENCY_AXES), RESPONSE)


def test_one_file_per_slot_is_sorted_by_number(tmp_path):
    h = draw_noise(3, 11, 32, 32)
    for slot in range(11):
        parts = stack_parts(h[:, slot], 1)
        save_v73(tmp_path / f"H_user_t{slot + 1}_32all.mat", **{f"Hur_down_t{slot + 1}": parts})
    advice = get_advice(tmp_path, "disagree on which axis is delay")
    for origin in (tmp_path, tmp_path / "H_user_t*_32all.mat"):
        assert_array_equal(read_sequences(origin, **advice), h)


@pytest.mark.parametrize(
    ("stem", "options", "expected_shape"),
    [
        ("ue_", {}, (4, 10)),
        ("h", {}, (4, 10)),
        ("chunk", {}, (1, 40)),
        ("ue_", {"file_axis": "slot"}, (1, 40)),
    ],
)
def test_files_of_several_slots(tmp_path, stem, options, expected_shape):
    for index, sequence in enumerate(RESPONSE):
        np.save(tmp_path / f"{stem}{index}.npy", sequence)
    (tmp_path / "positions.csv").write_text("1,2\n")
    h = read_sequences(tmp_path, axes="slot,subcarrier,antenna", **options)
    assert_array_equal(h, RESPONSE.reshape(*expected_shape, 64, 32))


def test_file_names_may_count_both_slots_and_users(tmp_path):
    for sequence, slot in np.ndindex(4, 10):
        np.save(tmp_path / f"slot{slot}_ue{sequence}.npy", RESPONSE[sequence, slot])
    assert_array_equal(read_sequences(tmp_path, axes="subcarrier,antenna"), RESPONSE)
    (tmp_path / "slot3_ue2.npy").unlink()
    with pytest.raises(ChannelError, match="has 9 files"):
        open_source(tmp_path, axes="subcarrier,antenna")


def test_unknown_layout_lists_the_contents_and_the_flags(tmp_path):
    path = tmp_path / "dump.mat"
    savemat(path, {"H": draw_noise(4, 8, 2), "h": draw_noise(40, 8), "HT": draw_noise(2, 9)})
    line = get_error_line("eval", "--channel", path)
    for expected in ("H: complex (4, 8, 2)", "h: complex", "--variable NAME", "--axes"):
        assert expected in line


@pytest.mark.parametrize("axes", [None, "slot,subcarrier,antenna"])
def test_amplitudes_are_refused(axes):
    with pytest.raises(ChannelError, match="only amplitudes"):
        open_source(abs(draw_noise(4, 8, 2)), axes=axes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": "slot,subcarrier"}, "2 axes are named"),
        ({"axes": "slot,subcarrier,rx,antenna"}, "4 axes are named"),
        ({"axes": "slot,delay,subcarrier"}, "must have one of"),
        ({"axes": "slot,subband,antenna"}, "mix subband"),
        ({"axes": "slot,slot,delay"}, "only one axis"),
        ({"axes": "a,b,c"}, "no axis 'a'"),
        ({"axes": "reim,delay,angle"}, "reim must be"),
        ({"axes": "slot,rx=3:delay,angle"}, "length 8, which does not unfold"),
        ({"axes": "slot,rx:delay,angle"}, "size of all parts but one"),
        ({"axes": "slot,rx=0:delay,angle"}, "positive integer"),
        ({"axes": "slot,delay,angle", "null_subcarriers": "0"}, "needs a subcarrier axis"),
        ({"bandwidth": 20}, "needs a path axis"),
        ({"null_subcarriers": "8"}, "run from 0 to 7"),
        ({"null_subcarriers": "0-7"}, "every subcarrier"),
        ({"null_subcarriers": "3-1"}, "ascending ranges"),
        ({"direction": "uplink"}, "exchanges the axes rx and antenna"),
        ({"file_axis": "slot"}, "no effect"),
        ({"nul_subcarriers": "0"}, "no option 'nul_subcarriers'"),
    ],
)
def test_invalid_options_name_their_cause(options, message):
    with pytest.raises((ChannelError, SpecError), match=message):
        open_source(draw_noise(4, 8, 2), **{"axes": "slot,subcarrier,antenna", **options})


def test_open_source_takes_sources_and_refuses_file_options_for_them():
    source = open_source(RESPONSE, axes=FREQUENCY_AXES.split(","), slot_interval=2.5)
    assert open_source(source) is source
    assert source.interval_ms == 2.5
    for origin in (source, "outdoor"):
        with pytest.raises(ChannelError, match="`offset` describes a file"):
            open_source(origin, offset=0)
    with pytest.raises(ChannelError, match="not dict"):
        open_source({"h": RESPONSE})


@pytest.mark.parametrize("container", SINGLE_ARRAY_WRITERS)
def test_broken_files_get_one_line(tmp_path, container):
    path = tmp_path / container
    SINGLE_ARRAY_WRITERS[container](path, x=draw_noise(40, 32, 32))
    intact = path.read_bytes()
    for contents in (b"", intact[: len(intact) // 2], b"slot,re,im\n0,1,2\n" * 20):
        path.write_bytes(contents)
        with pytest.raises(ChannelError, match=r"^[^\n]*(empty|cut off or wrongly named)[^\n]*$"):
            read_sequences(path, axes="slot,delay,angle")


def test_pickles_are_never_loaded(tmp_path):
    class CreatesFileWhenLoaded:
        def __reduce__(self):
            return open, (str(tmp_path / "loaded"), "w")

    np.save(tmp_path / "dictionary.npy", {"h": CreatesFileWhenLoaded()})
    np.savez(tmp_path / "h.npz", h=np.array([CreatesFileWhenLoaded()]), axes="delay")
    (tmp_path / "h.pkl").write_bytes(pickle.dumps(CreatesFileWhenLoaded()))
    for name in ("torch.pt", "torch.npz"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(CreatesFileWhenLoaded()))
    for name, message in {
        "dictionary.npy": r"pickled Python objects.*numpy.savez\(path, \*\*dictionary\)",
        "h.npz": "pickled Python objects",
        "h.pkl": "is a pickle",
        "torch.pt": r"numpy.save\(.*torch.load\(",
        "torch.npz": "torch.save",
    }.items():
        with pytest.raises(ChannelError, match=message):
            open_source(tmp_path / name, axes="delay")
    assert not (tmp_path / "loaded").exists()
