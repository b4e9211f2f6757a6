"""Splits, training hooks, checkpoints, and that training learns."""

import numpy as np
import pytest
from torch.optim.lr_scheduler import LambdaLR

import csilink
from csilink.codecs.bundle import Bundle, read_bundle
from csilink.nn import loop
from csilink.training.job import train_model
from csilink.training.request import TrainingSettings
from csilink.training.splits import split_source
from harness import generate_channels

SMALL = "outdoor:delays=4,antennas=4"
AXES = "sequence,slot,delay,angle"


def list_first_matrices(source, count, seed=0):
    return [next(source.sequence(index, seed, 1)).tobytes() for index in range(count)]


@pytest.mark.parametrize(
    ("drop_count", "expected"),
    [(1, [1, 0, 0]), (2, [1, 0, 1]), (3, [1, 1, 1]), (40, [32, 4, 4]), (2500, [2100, 200, 200])],
)
def test_a_files_splits_partition_its_drops(drop_count, expected):
    h = np.random.default_rng(0).standard_normal((drop_count, 1, 2, 4, 4, 2)).view(complex)[..., 0]
    source = csilink.open_source(h, axes="sequence,slot,rx,delay,angle")
    splits = split_source(source)
    assert [split.drops for split in splits] == expected
    joined = [h for split in splits for h in list_first_matrices(split, 2 * split.drops)]
    assert joined == list_first_matrices(source, 2 * drop_count)
    with pytest.raises(IndexError):
        next(splits.train.sequence(2 * expected[0]))


def test_a_generators_splits_share_no_channel_for_any_seeds():
    source = csilink.open_source(SMALL)
    splits = split_source(source)
    seeds = (0, 1, 2**32 - 1)
    matrices = [
        h for split in splits for seed in seeds for h in list_first_matrices(split, 4, seed)
    ]
    assert len(set(matrices)) == len(matrices)
    assert list_first_matrices(splits.test, 4) == list_first_matrices(source, 4)


def test_a_plugins_hook_gets_the_quantity_and_all_antennas(tmp_path):
    requests = []

    def train(request):
        requests.append(request)
        request.check_settings("steps")
        return Bundle(request.family, {}, {"count": np.array(3)}, {})

    csilink.register_codec("hooked", csilink.Family("a test", lambda _request: None, train=train))
    h = np.random.default_rng(0).standard_normal((10, 3, 2, 26, 8, 2)).view(complex)[..., 0]
    path = tmp_path / "m.safetensors"
    options = {"axes": "sequence,slot,rx,subcarrier,antenna", "rank": 2}
    train_model("hooked", path, TrainingSettings(steps=5), h, **options)
    [request] = requests
    assert (request.quantity, request.splits.train.shape) == ("precoder", (2, 13, 8))
    assert request.channel_splits.train.rx_antenna_count == 2
    assert request.load_training_set(100, 3).h.shape == (8, 3, 2, 13, 8)
    assert read_bundle(path).tensors["count"] == 3
    with pytest.raises(csilink.SpecError, match="`batch` has no effect on the training of hooked"):
        train_model("hooked", path, TrainingSettings(batch=5), h, **options)


@pytest.mark.parametrize(
    ("spec", "settings", "options", "message"),
    [
        ("type1", {}, {}, "type1 is not trained; choose from conditional, markovnet"),
        ("markovnet", {}, {"precoders": True}, "not subband x port"),
        ("markovnet", {"key_steps": 0}, {}, "name one with --from"),
        ("markovnet", {"device": "nothing"}, {}, "device 'nothing' is not available"),
        ("csinet-lstm", {}, {"ratios": [4, 8]}, "has one ratio"),
    ],
)
def test_invalid_requests_are_refused(spec, settings, options, message, tmp_path):
    with pytest.raises(csilink.CsilinkError, match=message):
        train_model(spec, tmp_path / "m.safetensors", TrainingSettings(**settings), **options)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_resumes_only_for_the_same_content(tmp_path, monkeypatch):
    for seed, directory in enumerate("ab"):
        (tmp_path / directory).mkdir()
        np.savez(tmp_path / directory / "h.npz", h=generate_channels(SMALL, 10, 2, seed), axes=AXES)
    save_checkpoint = loop.save_checkpoint

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    def train(directory, name="resumed"):
        path = tmp_path / f"{name}.safetensors"
        train_model("csinet", path, TrainingSettings(steps=110), tmp_path / directory / "h.npz")
        return read_bundle(path).fingerprint

    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_checkpoint", save_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            train("a")
    with pytest.raises(csilink.ModelError, match="unfinished run with other settings, channels"):
        train("b")
    (tmp_path / "a").rename(tmp_path / "moved")
    assert train("moved") == train("moved", "uninterrupted")
    assert not list(tmp_path.glob("*.checkpoint"))


def train_with_and_without_learning(spec, channel, settings, directory, monkeypatch):
    """Return the test summaries of a normal run, and of one whose learning rates are zero."""
    models = [train_model(spec, directory / "trained.safetensors", settings, channel)]
    monkeypatch.setattr(
        loop, "create_scheduler", lambda optimizer, *_: LambdaLR(optimizer, lambda _step: 0)
    )
    models.append(train_model(spec, directory / "frozen.safetensors", settings, channel))
    specs = [model.specs[0] for model in models]
    return csilink.evaluate(specs, channel, count=30, workers=1).get_summary_rows()


def test_markovnet_learns(tmp_path, monkeypatch):
    settings = TrainingSettings(count=100, key_steps=100, steps=5)
    trained, frozen = train_with_and_without_learning(
        "markovnet:ratio=4", "outdoor:delays=8,antennas=8", settings, tmp_path, monkeypatch
    )
    assert trained["nmse_db"] < frozen["nmse_db"] - 0.5


def test_conditional_learns_more_than_its_symbol_counts(tmp_path, monkeypatch):
    trained, frozen = train_with_and_without_learning(
        "conditional", "outdoor", TrainingSettings(count=30, steps=400), tmp_path, monkeypatch
    )
    assert trained["nmse_db"] < -17
    assert trained["payload_bits"] < 0.9 * frozen["payload_bits"]
