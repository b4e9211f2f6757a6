"""Time per report of the precoder codecs and the predictor, by ports and rank, on one thread."""

import numpy as np

import csilink
from benchmarks.timing import measure_microseconds
from csilink.arrays import SUBCARRIER_ANTENNA
from csilink.channels.prediction import PREDICTORS
from csilink.evaluation import prepare_evaluation
from csilink_lab.console import print_table

PANELS = {32: "8x2", 128: "16x4"}  # by number of ports
RANKS = (1, 4)
SPECS = (  # formatted with the panel and a budget
    "type1:panel={panel}",
    "etype2:combination=6,panel={panel}",
    "etype2-doppler:combination=5,panel={panel}",
    "conditional:budget={budget},panel={panel}",
)
BUDGET_BITS_PER_LAYER = 48
SNR_DB = 10
DROP_COUNT = 5  # of which one moves at 30 km/h
PREDICTOR_SLOT_COUNT = 60
REPORT_COUNT = 6


def generate_drops(panel: str) -> np.ndarray:
    """Return V16.1 UMa channels, as (drop, slot, rx, resource block, port)."""
    source = csilink.open_source(f"uma:version=16.1,panel={panel}")
    drops = (source.blocks(drop, 0, PREDICTOR_SLOT_COUNT) for drop in range(DROP_COUNT))
    return np.array([np.concatenate(list(blocks)) for blocks in drops])


def measure_predictor(h: np.ndarray) -> float:
    """Return the time in µs to take one noisy estimate and predict the next slot."""

    def predict_drop(estimates: np.ndarray, noise_variance: float) -> None:
        predictor = PREDICTORS["ar"](SUBCARRIER_ANTENNA, ())
        for estimate in estimates:
            predictor.add_estimate(estimate, noise_variance)
            predictor.predict([1])

    rng = np.random.default_rng(0)
    calls = []
    for drop in h:
        variance = float(np.mean(abs(drop) ** 2)) * 10 ** (-SNR_DB / 10)
        noise = rng.standard_normal((*drop.shape, 2)).view(complex)[..., 0]
        calls.append((drop + np.sqrt(variance / 2) * noise, variance))
    return measure_microseconds(predict_drop, calls) / h.shape[1]


def measure_codec(spec: str, h: np.ndarray, rank: int) -> tuple[float, float]:
    """Return the encode and decode times in µs, on the inputs that the link gives the codec."""
    period = 4 if spec.startswith("etype2-doppler") else 1
    evaluation = prepare_evaluation(
        spec,
        h,
        axes="sequence,slot,rx,subcarrier,antenna",
        precoders=True,
        rank=rank,
        snr=SNR_DB,
        delay=1,
        predictor="ar",
        report_period=period,
    )
    [codec] = evaluation.codecs
    encode_calls = []
    decode_calls = []
    for drop in range(len(h)):
        state = codec.initial_state()
        slot_count = REPORT_COUNT * period
        for slot in evaluation.pipeline.observe_sequence(drop, 0, slot_count, codec.interval_count):
            if slot.encoder_input:
                encode_calls.append((slot.encoder_input.csi, state, slot.encoder_input.context))
                decode_calls.append((codec.encode_with_context(*encode_calls[-1]).payload, state))
                state = codec.decode(*decode_calls[-1])[1]
    return (
        measure_microseconds(codec.encode_with_context, encode_calls),
        measure_microseconds(codec.decode, decode_calls),
    )


def main() -> None:
    drops = {ports: generate_drops(panel) for ports, panel in PANELS.items()}
    cases = [(ports, rank) for ports in PANELS for rank in RANKS]
    predictor_times = {ports: measure_predictor(h) for ports, h in drops.items()}
    rows = [("`--predictor ar`", "each slot", *(round(predictor_times[p]) for p, _ in cases))]
    for template in SPECS:
        times = []
        for ports, rank in cases:
            spec = template.format(panel=PANELS[ports], budget=BUDGET_BITS_PER_LAYER * rank)
            times.append(measure_codec(spec, drops[ports], rank))
        name = template.format(panel="", budget=f"{BUDGET_BITS_PER_LAYER} per layer")
        name = name.removesuffix("panel=")[:-1]
        for step, values in zip(("encode", "decode"), zip(*times, strict=True), strict=True):
            rows.append((name, step, *map(round, values)))
    print_table(("", "step", *(f"{ports} ports, rank {rank} (µs)" for ports, rank in cases)), rows)
