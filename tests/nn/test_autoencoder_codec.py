"""A user's modules through `AutoencoderCodec`, `make_family` and `ChannelDataset`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader

import csilink
from csilink.nn import AutoencoderCodec, ChannelDataset, loop, make_family
from csilink.training.job import train_model
from csilink.training.request import TrainingSettings
from harness import compute_nmse, generate_channels

SMALL = "outdoor:delays=8,antennas=4"
H = generate_channels(SMALL, 4, 10)


def create_encoder(shape=(8, 4), size=32):
    return nn.Sequential(nn.Flatten(), nn.Linear(2 * shape[0] * shape[1], size))


def create_decoder(shape=(8, 4), size=32):
    return nn.Sequential(nn.Linear(size, 2 * shape[0] * shape[1]), nn.Unflatten(1, (2, *shape)))


def create_codec(shape=(8, 4), **options):
    torch.manual_seed(0)
    return AutoencoderCodec(create_encoder(shape), create_decoder(shape), **options)


def create_identity_codec(**options):
    return AutoencoderCodec(nn.Identity(), nn.Identity(), **options)


def evaluate_codec(codec, channel=SMALL, **options):
    return csilink.evaluate(codec, channel, count=20, workers=1, **options).get_summary_rows()[0]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "options", [{}, {"differential": True}, {"convention": "csinet", "quantizer": "uniform"}]
)
def test_training_improves_the_codec_but_not_at_a_learning_rate_of_zero(options):
    shape = (4, 8) if options.get("convention") else (8, 4)
    untrained, frozen, trained = (
        evaluate_codec(create_codec(shape, **options).fit(SMALL, count=50, **training))["nmse_db"]
        for training in (
            {"steps": 0},
            {"steps": 60, "learning_rate": 0},
            {"steps": 60, "learning_rate": 0.01},
        )
    )
    assert frozen == untrained
    assert trained < min(untrained, 0) - 2


def test_the_closed_loop_beats_independent_slots_at_the_same_size():
    independent, differential = (
        evaluate_codec(
            create_codec(differential=value).fit(SMALL, count=50, steps=150, learning_rate=0.01)
        )
        for value in (False, True)
    )
    assert (independent["payload_bits"], differential["payload_bits"]) == (16 + 192, 17 + 192)
    assert differential["nmse_db"] < independent["nmse_db"] - 2


@pytest.mark.parametrize("precoders", [False, True])
@pytest.mark.parametrize("differential", [False, True])
@pytest.mark.parametrize("convention", ["spherical", "csinet"])
def test_coding_computes_what_training_did_and_conforms(convention, differential, precoders):
    shape = (4, 8) if convention == "csinet" else (8, 4)
    codec = create_codec(shape, convention=convention, differential=differential, bits=32)
    codec.fit(SMALL, count=20, steps=20, learning_rate=0.01, precoders=precoders)
    csilink.check_codec(codec)
    row = evaluate_codec(codec, ChannelDataset(SMALL, "validation", count=1).source)
    assert row["quantity"] == ("precoder" if precoders else "channel")
    error_db = 10 * np.log10(1 - row["sgcs"]) if precoders else row["nmse_db"]
    assert error_db == pytest.approx(codec.learning_curve[-1].validation_loss, abs=0.03)


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 5)),
    axes=st.sampled_from(["delay,angle", "subcarrier,antenna", "subband,port"]),
    convention=st.sampled_from(["spherical", "csinet"]),
    differential=st.booleans(),
    exponent=st.integers(-15, 15),
)
def test_identity_modules_reconstruct_any_matrix(shape, axes, convention, differential, exponent):
    h = np.random.default_rng(0).standard_normal((3, 3, *shape, 2)).view(complex)[..., 0]
    h *= 1 if axes == "subband,port" else 10.0**exponent
    options = {"convention": convention, "differential": differential, "delays": 40, "bits": 32}
    codec = create_identity_codec(**options).fit(h, axes=f"sequence,slot,{axes}", steps=0)
    row = csilink.evaluate(codec, h, axes=f"sequence,slot,{axes}").get_summary_rows()[0]
    assert row["sgcs"] > 1 - 1e-5
    assert axes == "subband,port" or row["nmse_db"] < -55


def test_each_convention_gives_the_modules_and_the_data_set_the_same_input():
    h = H[0, 0].astype(complex)
    for options, expected in [
        ({}, h / np.linalg.norm(h)),
        ({"convention": "csinet"}, h.T / (2 * abs(h).max()) + (0.5 + 0.5j)),
        ({"convention": "csinet", "scale": 0.5}, h.T + (0.5 + 0.5j)),
    ]:
        inputs = []
        encoder = Function(lambda x, inputs=inputs: inputs.append(x) or x)
        codec = AutoencoderCodec(encoder, nn.Identity(), **options).fit(SMALL, steps=0, count=2)
        codec.encode(h, codec.initial_state())
        item = ChannelDataset(SMALL, "test", count=1, **options)[0]
        for planes in (inputs[-1][0], item):
            np.testing.assert_allclose(torch.complex(*planes), expected, atol=1e-6)


@pytest.mark.parametrize("quantizer", ["mu-law", "uniform"])
def test_the_calibrated_quantizer_gains_with_each_bit_around_any_offset(quantizer):
    encoder, decoder = Function(lambda x: 100 * x + 7), Function(lambda x: (x - 7) / 100)
    rows = [
        evaluate_codec(
            AutoencoderCodec(encoder, decoder, bits=bits, quantizer=quantizer).fit(SMALL, steps=0)
        )
        for bits in (2, 4, 6, 8)
    ]
    assert [row["payload_bits"] for row in rows] == [16 + 64 * bits for bits in (2, 4, 6, 8)]
    assert rows[0]["nmse_db"] < -2
    assert np.diff([row["nmse_db"] for row in rows]).max() < -6


def test_a_frequency_response_is_truncated_to_its_delays():
    response = np.fft.fft2(np.roll(np.pad(H, ((0, 0), (0, 0), (0, 56), (0, 0))), 20, axis=2))
    axes = "sequence,slot,subcarrier,antenna"
    codec = create_identity_codec(delays=8, bits=32).fit(response, axes=axes, steps=0)
    row = csilink.evaluate(codec, response, axes=axes).get_summary_rows()[0]
    assert row["payload_bits"] == 16 + 6 + 64 * 32
    assert row["nmse_db"] < -50


def test_batches_equal_single_reports_and_evaluation_uses_them():
    codec = create_codec().fit(SMALL, steps=0, count=5)
    matrices = np.concatenate([H[0], np.zeros_like(H[0, :1]), H[1]])
    reports = codec.encode_batch(matrices)
    assert {(report.bits, report.part1_bits) for report in reports} == {(16 + 192, 0)}
    decoded = codec.decode_batch([report.payload for report in reports])
    for h, report, (reconstruction, state) in zip(matrices, reports, decoded, strict=True):
        assert report == codec.encode(h, codec.initial_state())
        expected, expected_state = codec.decode(report.payload, codec.initial_state())
        np.testing.assert_allclose(reconstruction, expected, atol=1e-6 * abs(h).max())
        assert codec.digest(state) == codec.digest(expected_state)
    batch_sizes = []
    codec.decoder.register_forward_hook(lambda _module, _input, y: batch_sizes.append(len(y)))
    evaluate_codec(codec)
    assert sum(batch_sizes) == 200
    assert len(batch_sizes) < 10


def test_a_precoder_codec_trains_and_runs_layer_by_layer():
    h = np.random.default_rng(0).standard_normal((5, 3, 2, 8, 4, 2)).view(complex)[..., 0]
    options = {"axes": "sequence,slot,rx,subcarrier,antenna", "rank": 2}
    codec = create_identity_codec(bits=8).fit(h, steps=0, **options)
    [row] = csilink.evaluate(codec, h, workers=1, **options).get_summary_rows()
    assert row["payload_bits"] == 2 * 64 * 8
    assert min(row["sgcs_by_layer"]) > 0.999
    with pytest.raises(csilink.ShapeError, match="`joint_rx`"):
        create_identity_codec().fit(h, steps=0, axes=options["axes"], joint_rx=True)


def create_stateful_modules():
    """Return modules with batch norm, dropout and a tied weight."""
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Dropout())
    decoder = nn.Sequential(nn.Linear(64, 64), nn.Unflatten(1, (2, 8, 4)))
    decoder[0].weight = encoder[1].weight
    return encoder, decoder


def test_a_saved_codec_loads_as_an_object_and_by_spec(tmp_path):
    path = tmp_path / "m.safetensors"
    codec = AutoencoderCodec(*create_stateful_modules(), name="saved", differential=True)
    codec.fit(SMALL, steps=5, count=5, checkpoint=tmp_path).save(path)
    assert list(tmp_path.iterdir()) == [path]
    csilink.register_codec("saved", make_family(*create_stateful_modules(), model=path))
    loaded = AutoencoderCodec.load(path, *create_stateful_modules())
    by_spec = csilink.load_codec(codec.spec, (8, 4))
    codec.encoder.train()
    assert codec.fingerprint == loaded.fingerprint == by_spec.fingerprint
    assert len({evaluate_codec(c, loss=0.2)["nmse_db"] for c in (codec, loaded, by_spec)}) == 1
    assert evaluate_codec("saved:bits=3")["payload_bits"] == 17 + 64 * 3
    codec.decoder[0].bias.detach()[0] += 1e-3
    assert codec.fingerprint != loaded.fingerprint


def test_fit_resumes_exactly_and_leaves_the_global_generator_alone(tmp_path, monkeypatch):
    save_checkpoint = loop.save_checkpoint

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    options = {"steps": 510, "count": 5, "batch": 2}
    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_checkpoint", save_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            create_codec().fit(SMALL, checkpoint=tmp_path, **options)
    with pytest.raises(csilink.ModelError, match="unfinished run"):
        create_codec().fit(f"{SMALL},speed=2", checkpoint=tmp_path, **options)
    resumed = AutoencoderCodec(create_encoder(), create_decoder())
    generator_state = torch.get_rng_state()
    resumed.fit(SMALL, checkpoint=tmp_path, **options)
    assert torch.equal(generator_state, torch.get_rng_state())
    assert resumed.fingerprint == create_codec().fit(SMALL, **options).fingerprint


def test_a_familys_options_reach_the_modules_and_are_stored(tmp_path):
    csilink.register_codec("sized", make_family(create_encoder, create_decoder, bits=4))
    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    channel = "outdoor:delays=6,antennas=3"
    training = TrainingSettings(steps=20, count=10, learning_rate=0.01)
    train_model("sized:size=10,convention=csinet", first, training, channel)
    train_model("sized", second, training, channel, start=str(first))
    before, after = (evaluate_codec(f"sized:model={path}", channel) for path in (first, second))
    assert before["payload_bits"] == after["payload_bits"] == 16 + 10 * 4
    assert after["nmse_db"] < before["nmse_db"]
    for options, shape, message in [
        ("size=11", (6, 3), "trained with size=10, not 11"),
        ("differential=true", (6, 3), "trained with differential=False, not True"),
        ("bits=17", (6, 3), "it must be 1 to 16, or 32"),
        ("bits=4", (8, 4), "takes 6 x 3 channels, not 8 x 4 channels"),
    ]:
        with pytest.raises(csilink.CsilinkError, match=message):
            csilink.load_codec(f"sized:{options},model={first}", shape)


@pytest.mark.parametrize(
    ("encoder", "decoder", "message"),
    [
        (create_encoder((9, 4)), create_decoder(), r"encoder fails .* \(3, 2, 8, 4\): .*3x64"),
        (create_encoder(), create_decoder(size=5), r"decoder fails .* shape \(3, 32\)"),
        (
            create_encoder(),
            create_decoder((4, 8)),
            r"\(3, 2, 8, 4\), but it returns \(3, 2, 4, 8\)",
        ),
        (nn.Flatten(0), nn.Identity(), r"must return \(batch, ...\) codewords"),
        (Function(lambda x: (x, x)), nn.Identity(), "one float32 tensor, not tuple"),
        (Function(torch.log), nn.Identity(), "encoder's output is not finite"),
        (nn.Identity(), Function(lambda x: x / 0), "decoder's output is not finite"),
        (nn.Identity(), nn.Identity(), "no trainable parameter"),
        (create_encoder, nn.Identity(), "must be a torch.nn.Module instance"),
    ],
)
def test_invalid_modules_get_one_line(encoder, decoder, message):
    with pytest.raises(csilink.CsilinkError, match=message) as error:
        AutoencoderCodec(encoder, decoder).fit(SMALL, steps=1, count=2)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("bits", [6, 32])
@pytest.mark.parametrize("role", ["encoder", "decoder"])
def test_an_output_that_turns_non_finite_is_named(role, bits):
    codec = create_codec(bits=bits).fit(SMALL, steps=0, count=2)
    next(getattr(codec, role).parameters()).detach()[0, 0] = torch.nan
    with pytest.raises(csilink.ModelError, match=f"the {role}'s output is not finite"):
        evaluate_codec(codec)


def test_invalid_files_and_calls_get_one_line(tmp_path):
    codec = create_codec()
    with pytest.raises(csilink.ModelError, match="call fit first"):
        csilink.check_codec(codec)
    with pytest.raises(csilink.SpecError, match="no option 'step'"):
        codec.fit(SMALL, step=1)
    with pytest.raises(csilink.ModelError, match="diverged"):
        create_codec().fit(SMALL, steps=5, count=2, learning_rate=1e30)
    codec.fit(SMALL, steps=0, count=2).save(path := tmp_path / "m.safetensors")
    with pytest.raises(csilink.ModelError, match=r"is \(64, 32\) in the file, and \(64, 5\) in"):
        AutoencoderCodec.load(path, create_encoder(size=5), create_decoder(size=5))
    for name, message in (("m.pt", "only from a .safetensors"), ("m.safetensors", "not a model")):
        torch.save(codec.encoder.state_dict(), tmp_path / name)
        with pytest.raises(csilink.ModelError, match=message):
            AutoencoderCodec.load(tmp_path / name, create_encoder(), create_decoder())


def test_data_set_splits_do_not_overlap_whatever_their_counts():
    h = generate_channels(SMALL, 20, 3)
    axes = "sequence,slot,delay,angle"
    datasets = [
        ChannelDataset(h, split, count=count, axes=axes)
        for split, count in (("train", 20), ("validation", 5), ("test", None))
    ]
    assert list(map(len, datasets)) == [16 * 3, 2 * 3, 2 * 3]
    planes = torch.cat([batch for data in datasets for batch in DataLoader(data, batch_size=7)])
    expected = h.reshape(-1, 8, 4) / np.linalg.norm(h, axis=(2, 3)).reshape(-1, 1, 1)
    assert compute_nmse(expected, torch.complex(*planes.unbind(1)).numpy()).max() < 1e-10
    assert ChannelDataset(h, "test", sequences=True, axes=axes)[1].shape == (3, 2, 8, 4)
    with pytest.raises(csilink.ChannelError, match="at least three UEs"):
        ChannelDataset(h[:2], "validation", axes=axes)
