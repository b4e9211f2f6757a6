"""Sweep files, and the tables and plots that they give."""

import shutil

import numpy as np
import psutil
import pytest
from sweep_helpers import NO_PLOTS, read_rows, run_sweep_text

import csilink
from csilink.channels.cost2100.source import Cost2100Source
from csilink.pipeline.config import PipelineConfig
from csilink_lab.sweep import report
from csilink_lab.sweep.run import run_sweep
from harness import ROOT, generate_channels, get_error_line

STORED = ROOT / "tests/data/stored"
MINIMAL = 'codecs = "markovnet"\nchannels = "outdoor"\ncount = 1\nslots = 2\n'
AXES = "sequence,slot,delay,angle"


def list_outputs(directory):
    return {path.name for path in (directory / "out").iterdir()} - {"journal.sqlite"}


@pytest.fixture
def plotted(monkeypatch):
    """Record the subplots that are drawn, by file stem."""
    subplots_by_stem = {}
    write_pages = report._write_pages

    def record_pages(draw, subplots, stem, sweep):
        subplots_by_stem[stem.name] = subplots
        return write_pages(draw, subplots, stem, sweep)

    monkeypatch.setattr(report, "_write_pages", record_pages)
    return subplots_by_stem


def test_rows_equal_evaluate_at_every_point(tmp_path, plotted):
    axes = "sequence,rx,slot,delay,angle"
    h = generate_channels("outdoor", 6, 5).reshape(3, 2, 5, 32, 32)
    np.save(tmp_path / "h.npy", h)
    text = """
        codecs = [
            "etype2:combination=1",
            "etype2:combination=5",
            { spec = "type1", report_period = "160ms" },
        ]
        channels = { source = "h.npy", axes = "sequence,rx,slot,delay,angle", slot_interval = 40 }
        snr = [5, inf]
        delay = "40ms"
        rank = [1, 2]
        report_period = [1, 2]
        x = "uci_bits"
    """
    rows = run_sweep_text(tmp_path, text)
    assert len(rows) == 4 * (2 * 2 + 1)
    for row in rows:
        options = {name: row[name] or None for name in ("snr", "delay", "rank", "report_period")}
        results = csilink.evaluate(row["codec"], h, axes=axes, workers=1, **options)
        [expected] = results.get_summary_rows()
        for name in ("payload_bits", "uci_bits", "most_bits", "sgcs"):
            assert float(row[name]) == pytest.approx(expected[name], rel=1e-5)
        layers = [float(row[f"sgcs_layer_{n + 1}"]) for n in range(int(row["rank"]))]
        assert layers == pytest.approx(expected["sgcs_by_layer"], rel=1e-5)
        assert 0 <= float(row["sgcs_low"]) < float(row["sgcs"]) < float(row["sgcs_high"]) <= 1
        assert (row["quantity"], row["delay"], row["clock"]) == ("precoder", "1", "simulated")
    assert {row["report_period"] for row in rows if row["codec"] == "type1"} == {"4"}
    assert PipelineConfig.model_fields.keys() < rows[0].keys()

    lines = plotted["sgcs"]["h.npy, SNR 5 dB, rank 2"]
    assert {name: len(points) for name, points in lines.items()} == {
        "etype2, report_period 1 slot": 2,
        "etype2, report_period 2 slots": 2,
        "type1, report_period 160ms": 1,
    }
    [distribution] = plotted["sgcs_cdf"]["h.npy, no noise, rank 2"]["type1, report_period 160ms"]
    options = {"delay": 1, "rank": 2, "report_period": 4}
    slot_sgcs = csilink.evaluate("type1", h, axes=axes, workers=1, **options).slots.sgcs
    assert distribution.quantiles[[0, -1]] == pytest.approx([slot_sgcs.min(), slot_sgcs.max()])
    assert (tmp_path / "out/sgcs_cdf.pdf").read_bytes().startswith(b"%PDF")
    assert len({row["conditions"] for row in read_rows(tmp_path / "out", "equal_bits.csv")}) == 4


def test_released_sweep_keeps_its_columns_and_means(tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    shutil.copy(STORED / "sweep-journal-1.sqlite", output_directory / "journal.sqlite")
    (output_directory / "payload_bits.png").write_text("a plot of the released version")
    run_sweep(STORED / "sweep-1.toml", output_directory, workers=1)
    released_rows = read_rows(STORED, "sweep-results-1.csv")
    for row, released in zip(read_rows(output_directory), released_rows, strict=True):
        assert list(row)[: len(released)] == list(released)
        assert list(row.values())[:7] == list(released.values())[:7]
        for name in ("payload_bits", "payload_bits_high", "bits_per_second"):
            assert float(row[name]) == pytest.approx(float(released[name]), rel=1e-5)
    assert {"nmse_db.png", "sgcs.pdf"} < list_outputs(tmp_path)
    assert "payload_bits.png" not in list_outputs(tmp_path)


def test_setting_on_x_axis_and_stale_outputs(tmp_path, plotted):
    text = MINIMAL + 'x = "delay"\ndelay = [0, 1]\ny = ["nmse_db", "uci_bits"]\ncdf = []'
    run_sweep_text(tmp_path, text)
    assert [point.x for point in plotted["nmse_db"]["outdoor"]["markovnet"]] == [0, 1]
    (tmp_path / "out/notes.png").write_text("the user's own file")
    (tmp_path / "out/uci_bits.pdf").write_text("edited by the user")
    run_sweep_text(tmp_path, MINIMAL + NO_PLOTS)
    assert list_outputs(tmp_path) == {"results.csv", "notes.png", "uci_bits.pdf"}


def test_file_options_and_intervals(tmp_path):
    h = generate_channels("outdoor", 2, 6)
    np.save(tmp_path / "=h.npy", h)
    text = f"""
        codecs = "markovnet"
        channels = [{{ source = "=h.npy", axes = "{AXES}", slot_interval = 10 }}]
        intervals = [20]
        delay = "20ms"
    """
    [row] = run_sweep_text(tmp_path, ("\ufeff" + NO_PLOTS + text).replace("\n", "\r\n"))
    expected = csilink.evaluate("markovnet", h[:, ::2], axes=AXES, delay=1, workers=1).summary
    assert float(row["nmse_db"]) == pytest.approx(expected.nmse_db[0], rel=1e-5)
    assert float(row["bits_per_second"]) == pytest.approx(50 * expected.payload_bits[0], rel=1e-5)
    assert (row["channel"], row["axes"], row["slots"]) == ("'=h.npy", AXES, "6")


def test_drop_is_generated_once_for_all_codecs_and_options(tmp_path, monkeypatch):
    drops = []
    generate_blocks = Cost2100Source.generate_ideal_blocks

    def record_drop(self, drop, seed, slots):
        drops.append(drop)
        return generate_blocks(self, drop, seed, slots)

    monkeypatch.setattr(Cost2100Source, "generate_ideal_blocks", record_drop)
    text = 'codecs = ["type1", "etype2"]\nchannels = "outdoor"\nloss = [0, 0.5]\ncount = 8\n'
    assert len(run_sweep_text(tmp_path, text + NO_PLOTS)) == 4
    assert drops == list(range(8))


@pytest.mark.parametrize("save_file", [np.savez, np.savez_compressed])
def test_bytes_read_are_linear_in_file_size(tmp_path, save_file):
    rng = np.random.default_rng(0)
    save_file(tmp_path / "h.npz", h=rng.normal(size=(100, 33, 8, 32, 2)).astype(np.float32))
    channel = '{ source = "h.npz", axes = "sequence,slot,subcarrier,antenna,reim" }'
    text = NO_PLOTS + f'codecs = "ideal"\nchannels = {channel}\n'
    run_sweep_text(tmp_path, text + "count = 1")  # imports and hashes csilink's own files
    start_byte_count = psutil.Process().io_counters().read_chars
    run_sweep_text(tmp_path, text)  # a task for each of the 100 sequences
    byte_count = psutil.Process().io_counters().read_chars - start_byte_count
    assert byte_count < 6 * (tmp_path / "h.npz").stat().st_size


def test_option_need_affect_only_one_point(tmp_path):
    rows = run_sweep_text(tmp_path, MINIMAL + NO_PLOTS + "loss = [0, 0.1]\nburst = 2")
    assert [(row["loss"], row["nmse_db_low"]) for row in rows] == [("0", ""), ("0.1", "")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must set codecs"),
        ("codecs = [", "not valid TOML"),
        (MINIMAL + "loss =\N{NO-BREAK SPACE}0", r"line 5, column 7): 'loss =\xa00'"),
        (MINIMAL + "los = 1", "no option 'los'"),
        (MINIMAL + "loss = [0, 10]", "loss = 10 is invalid"),
        (MINIMAL + "loss = []", "loss is an empty list"),
        (MINIMAL + "delay = true", "delay takes no true or false"),
        (MINIMAL + 'delay = ["5ms"]', 'delay = "5ms" is 0.125 slots of 40 ms'),
        (MINIMAL + "burst = [2, 3]", "burst = 2.0 has no effect without loss"),
        (MINIMAL + "period = [10, 5]", 'without recovery = "periodic"'),
        (MINIMAL + "joint_rx = true", "joint_rx has no effect"),
        (MINIMAL + "warmup = 2", "warmup = 2 leaves none"),
        (MINIMAL + "snr = 1\n[link]\nsnr = 2", "snr is set both"),
        (MINIMAL + "[link]\nseed = 2", "'seed'; move it above"),
        (MINIMAL + 'axes = "slot"', "axes belongs in a channel's table"),
        (MINIMAL + 'x = "bits"', "uci_bits"),
        (MINIMAL + 'reference = "type1"', "names none of the codecs"),
        (MINIMAL + 'plugins = "absent.py"', "cannot read the plugin"),
        (MINIMAL + f"snr = {list(range(101))}\nwarmup = {list(range(100))}", "10,100 points"),
        ('codecs = [{ delay = 1 }]\nchannels = "outdoor"', "must set spec"),
        ('codecs = [{ spec = "type1", burst = 2 }]\nchannels = "outdoor"', "no effect"),
        ('codecs = [{ spec = "type1", snr = 2 }]\nchannels = "outdoor"\nsnr = 1', "sets its own"),
        ('codecs = "type1"\nchannels = "h.npy"', 'in the table { source = "h.npy"'),
        ('codecs = "type1"\nchannels = "h.npz"\nintervals = 50', "no multiple"),
    ],
)
def test_invalid_file_is_refused_before_any_work(tmp_path, text, cause):
    np.save(tmp_path / "h.npy", np.ones((2, 3, 4, 5), complex))
    shutil.copy(STORED / "channels-1.npz", tmp_path / "h.npz")
    with pytest.raises(csilink.CsilinkError) as error:
        run_sweep_text(tmp_path, text)
    assert cause in str(error.value)
    assert not (tmp_path / "out").exists()


def test_command_names_keys_not_flags(tmp_path):
    (tmp_path / "s.toml").write_text(MINIMAL + "burst = 2")
    line = get_error_line("sweep", "s.toml", cwd=tmp_path)
    assert line == "csilink: s.toml: burst = 2.0 has no effect without loss"
