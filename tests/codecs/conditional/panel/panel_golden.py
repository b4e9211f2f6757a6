"""Golden bitstreams of the panel codec. Run it to print a hash of the states that they decode to.

With `--write`, it makes them anew, for a new model.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
from panel_channels import JOINT_AXES, LAYER_AXES, draw_noise, generate_paths, to_precoders

import csilink

PATH = Path(__file__).parents[3] / "data" / "golden-panel.json"
LOST_SLOTS = (3,)


def hash_states(case):
    """Return a hash of every array of every state."""
    codec = csilink.load_codec(case["spec"], case["shape"], case["axes"])
    state = codec.initial_state()
    digest = hashlib.sha256()
    for payload in case["payloads"]:
        state = (codec.decode(bytes.fromhex(payload), state) if payload else codec.skip(state))[1]
        digest.update(codec.digest(state).to_bytes(4))
        for array in (*state.tracks, *state.forecast, state.birth_fractions):
            digest.update(array.tobytes())
    return digest.hexdigest()


def create_cases():
    swapped = to_precoders(generate_paths(1, 7, doppler=0.05), 2)
    swapped[5:] = swapped[5:, ::-1]
    fading = np.geomspace(1e-6, 1e-7, 7)[:, None, None, None]
    for spec, axes, sequence in (
        ("conditional:budget=100", LAYER_AXES, swapped),
        ("conditional:budget=85,refresh=1", LAYER_AXES[1:], swapped[:2, 0]),
        (
            "conditional:nmse=-8,model=precoders",
            JOINT_AXES,
            generate_paths(2, 7, doppler=0.2) * fading,
        ),
        (
            "conditional:sgcs=0.9999,panel=2x1",
            LAYER_AXES[1:],
            draw_noise(np.random.default_rng(0), 2, 3, 4),
        ),
    ):
        codec = csilink.load_codec(spec, sequence.shape[1:], axes)
        state = codec.initial_state()
        payloads = []
        for slot, h in enumerate(sequence):
            payload = b"" if slot in LOST_SLOTS else codec.encode(h, state).payload
            state = (codec.decode(payload, state) if payload else codec.skip(state))[1]
            payloads.append(payload.hex())
        case = {"spec": spec, "shape": codec.shape, "axes": axes, "payloads": payloads}
        yield case | {"hash": hash_states(case)}


if __name__ == "__main__":
    if "--write" in sys.argv:
        PATH.write_text(json.dumps(list(create_cases()), indent=1) + "\n")
    print(json.dumps([hash_states(case) for case in json.loads(PATH.read_text())]))
