"""Coverage-guided fuzzing of the `conditional` decoder. It needs `pip install atheris`.

NUMBA_DISABLE_JIT=1 python tests/codecs/conditional/fuzz_decoder.py -max_total_time=60

With the JIT off, atheris sees the loops' branches and numpy checks every index.
"""

import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["csilink.codecs.conditional"]):
    import csilink

    CODECS = [
        csilink.load_codec("conditional", (6, 5)),
        csilink.load_codec("conditional", (70, 1), ("subcarrier", "antenna")),
        csilink.load_codec("conditional", (4, 8), ("subcarrier", "antenna")),
        csilink.load_codec("conditional:panel=2x2", (3, 8), ("subband", "port")),
    ]


def decode_payloads(data):
    codec = CODECS[len(data) % len(CODECS)]
    state = codec.initial_state()
    for payload in data.split(b"\xaa")[:6]:
        try:
            h, state = codec.decode(payload, state)
        except csilink.PayloadError:
            h, state = codec.skip(state)
        assert np.isfinite(h).all()


if __name__ == "__main__":
    np.seterr(over="raise", invalid="raise", divide="raise")
    atheris.Setup(sys.argv, decode_payloads)
    atheris.Fuzz()
