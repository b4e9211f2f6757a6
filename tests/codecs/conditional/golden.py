"""Golden bitstreams of `conditional`. Run it to print a hash of all that they decode to.

`python tests/codecs/conditional/golden.py --write` makes them anew, for a new model.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

import csilink

PATH = Path(__file__).parents[2] / "data" / "golden.json"
DELAY_AXES = ["delay", "angle"]
FREQUENCY_AXES = ["subcarrier", "antenna"]


def hash_decoded(case):
    """Hash every state, and each reconstruction that needs no FFT."""
    codec = csilink.load_codec(case["spec"], case["shape"], case["axes"])
    state = codec.initial_state()
    digest = hashlib.sha256()
    for payload in case["payloads"]:
        h, state = codec.decode(bytes.fromhex(payload), state) if payload else codec.skip(state)
        digest.update(bytes(state))
        is_default = state.description == codec.initial_state().description
        if case["axes"][0] == "delay" and is_default and not len(state.offsets):
            digest.update(h.tobytes())
    return digest.hexdigest()


def make_cases():
    from harness import generate_channels

    rng = np.random.default_rng(0)
    slow = generate_channels("outdoor", 1, 12)[0]
    fast = generate_channels("outdoor:speed=7", 1, 8, seed=2)[0]
    long = generate_channels("outdoor:delays=70,antennas=5", 1, 5)[0]
    uncalibrated = np.fft.fft2(slow[:5]).conj() * np.exp(2j * np.pi * rng.random(32))
    uncalibrated[:, :2] = 0
    panel = np.fft.fft2(generate_channels("outdoor:antennas=8", 1, 5)[0]).repeat(2, axis=2)
    for spec, axes, sequence, lost_slots in (
        ("conditional:nmse=-17", DELAY_AXES, slow * 1e-9, [3]),
        ("conditional:nmse=-12", DELAY_AXES, fast * np.geomspace(1, 1e-2, 8)[:, None, None], [3]),
        (
            "conditional:budget=80",
            DELAY_AXES,
            slow * np.exp(2j * np.pi * rng.random((12, 1, 1))),
            [3],
        ),
        ("conditional:nmse=-45", DELAY_AXES, rng.standard_normal((5, 7, 3)).cumsum(0), [3]),
        ("conditional:nmse=-15", DELAY_AXES, long, [3]),
        ("conditional:nmse=-12", FREQUENCY_AXES, uncalibrated, [3]),
        ("conditional:nmse=-12", FREQUENCY_AXES, panel, [3]),
        ("conditional:nmse=-35", DELAY_AXES, generate_channels("indoor", 1, 18)[0], range(4, 17)),
    ):
        codec = csilink.load_codec(spec, sequence.shape[1:], axes)
        state = codec.initial_state()
        payloads = []
        for slot, h in enumerate(sequence):
            payload = b"" if slot in lost_slots else codec.encode(h, state).payload
            state = (codec.decode(payload, state) if payload else codec.skip(state))[1]
            payloads.append(payload.hex())
        case = {"spec": spec, "shape": codec.shape, "axes": axes, "payloads": payloads}
        yield case | {"hash": hash_decoded(case)}


if __name__ == "__main__":
    if "--write" in sys.argv:
        PATH.write_text(json.dumps(list(make_cases()), indent=1) + "\n")
    print(json.dumps([hash_decoded(case) for case in json.loads(PATH.read_text())]))
