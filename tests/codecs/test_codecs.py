"""What all codecs have in common."""

import re
from dataclasses import replace

import numpy as np
import pytest

import csilink
from csilink.codecs.bundle import SHIPPED_MODEL_DIRECTORY, find_bundle, read_bundle
from harness import compute_nmse, generate_channels, run_closed_loop, to_mean_db

CHANNEL_CODECS = ["conditional", "conditional:budget=200", "markovnet", "markovnet:ratio=4,bits=32"]
CHANNEL_CODECS += ["markovnet-cnn", "csinet", "csinet-pro"]
PRECODER_CODECS = ["conditional:sgcs=0.9", "conditional:budget=64,panel=8x2", "type1", "etype2"]


@pytest.mark.parametrize("spec", CHANNEL_CODECS + PRECODER_CODECS)
def test_conformance(spec):
    assert csilink.check_codec(spec) is None


@pytest.mark.parametrize("spec", CHANNEL_CODECS)
@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_scale_changes_neither_bits_nor_nmse(spec, scale):
    h = generate_channels("outdoor", 30, 10)
    (bits, reconstruction), (scaled_bits, scaled) = (
        run_closed_loop(spec, h),
        run_closed_loop(spec, h * scale),
    )
    assert scaled_bits.mean() == pytest.approx(bits.mean(), rel=0.02 * ("conditional" in spec))
    tolerance = 0.5 if "budget" in spec else 0.05
    assert to_mean_db(compute_nmse(h * scale, scaled)) == pytest.approx(
        to_mean_db(compute_nmse(h, reconstruction)), abs=tolerance
    )


@pytest.mark.parametrize("spec", CHANNEL_CODECS)
def test_all_zero_slots_are_valid(spec):
    h = generate_channels("outdoor", 1, 6)
    h[0, [0, 3]] = 0
    bits, reconstruction = run_closed_loop(spec, h)
    assert not reconstruction[0, [0, 3]].any()
    assert bits[0, 3] < 32
    assert compute_nmse(h[0, 4:], reconstruction[0, 4:]).max() < 0.4


@pytest.mark.parametrize("spec", ["conditional", "markovnet"])
def test_invalid_channels_raise_with_their_cause(spec):
    codec, h = csilink.load_codec(spec), np.ones((32, 32), complex)
    with pytest.raises(csilink.ShapeError, match="31 x 32"):
        codec.encode(h[1:], codec.initial_state())
    with pytest.raises(csilink.ChannelError, match="rescale"):
        codec.encode(h * 1e200, codec.initial_state())
    h[3, 4] = np.nan
    with pytest.raises(csilink.ChannelError, match=r"\(3, 4\)"):
        codec.encode(h, codec.initial_state())
    with pytest.raises(csilink.PayloadError):
        codec.decode(b"", codec.initial_state())


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("markov", "choose from"),
        ("markovnet:ratio=5", "4, 8, 16"),
        ("markovnet:bits", "key=value"),
        ("markovnet:bits=4,bits=6", "twice"),
        ("markovnet:colour=red", "no option 'colour'"),
        ("markovnet:model=absent", "neither a file"),
        ("conditional:nmse=-200", "-60"),
        ("conditional:nmse=3", "-1"),
        ("conditional:nmse=nan", "finite"),
        ("conditional:budget=8", "32"),
        ("conditional:budget=99,nmse=-9", "only one"),
        ("conditional:sgcs=0.9", "precoders"),
        ("type1", "subband x port"),
    ],
)
def test_invalid_specs_raise_with_their_cause(spec, cause):
    with pytest.raises(csilink.CsilinkError, match=cause):
        csilink.load_codec(spec)


def test_invalid_shapes_raise_with_their_cause():
    with pytest.raises(csilink.ShapeError, match="csilink train"):
        csilink.load_codec("markovnet", (32, 64))
    for shape in ((0, 4), (4,), (257, 256)):
        with pytest.raises(csilink.ShapeError, match="65,536"):
            csilink.load_codec("conditional", shape)


def test_damaged_models_are_refused(tmp_path):
    original, path = (
        (SHIPPED_MODEL_DIRECTORY / "conditional/channels.safetensors").read_bytes(),
        tmp_path / "m",
    )
    flipped = original[:-1] + bytes([original[-1] ^ 1])
    newer = re.sub(rb'(format\\": )\d', rb"\g<1>9", original)
    for contents, cause in ((b"", "not a model"), (flipped, "damaged"), (newer, "upgrade")):
        path.unlink(missing_ok=True)
        path = path.with_name(path.name + "m")
        path.write_bytes(contents)
        with pytest.raises(csilink.ModelError, match=cause):
            csilink.load_codec(f"conditional:model={path}")
    with pytest.raises(csilink.ModelError, match="not a markovnet model"):
        find_bundle("markovnet", str(SHIPPED_MODEL_DIRECTORY / "conditional/channels.safetensors"))


def test_shipped_models_fit_the_size_limit_and_record_their_commands():
    paths = list(SHIPPED_MODEL_DIRECTORY.glob("*/*.safetensors"))
    assert sum(path.stat().st_size for path in paths) < 30e6
    assert (SHIPPED_MODEL_DIRECTORY / "conditional/channels.safetensors").stat().st_size < 1e6
    for path in paths:
        assert read_bundle(path).provenance["commands"].startswith("csilink train ")


def test_bitstream_version_is_stored_and_fingerprinted(tmp_path):
    bundle = find_bundle("csinet", "outdoor")
    newer = replace(bundle, bitstream_version=7)
    newer.save(path := tmp_path / "m.safetensors")
    assert read_bundle(path).fingerprint == newer.fingerprint != bundle.fingerprint
    with pytest.raises(csilink.ModelError, match="bitstream version 7"):
        csilink.load_codec(f"csinet:model={path}")
