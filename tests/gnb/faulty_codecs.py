"""A --plugin file whose codecs misbehave at a gNB that has the variable IS_GNB."""

import os
import signal
import time
import zlib

import numpy as np

import csilink

IS_GNB = "IS_GNB" in os.environ


class Difference(csilink.Codec):
    """Sends the change since the last reconstruction, as floats."""

    weight = 1

    def __init__(self, request):
        super().__init__(request.shape, request.axes)

    def initial_state(self):
        return None

    def encode(self, h, state):
        change = self.checked(h) - self.skip(state)[0]
        payload = bytes([state is None]) + change.astype("<c8").tobytes()
        return csilink.Report(payload, 8 * len(payload), key=state is None)

    def decode(self, payload, state):
        change = np.frombuffer(payload[1:], "<c8").reshape(self.shape)
        reconstruction = self.skip(None if payload[0] else state)[0] + self.weight * change
        return reconstruction, self.make_state(reconstruction)

    def make_state(self, reconstruction):
        return reconstruction

    def skip(self, state):
        return np.zeros(self.shape, complex) if state is None else np.array(state), state

    def digest(self, state):
        return zlib.crc32(self.skip(state)[0].tobytes())


class OpaqueState:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array.copy()


class Opaque(Difference):
    def make_state(self, reconstruction):
        return OpaqueState(reconstruction)


class OtherWeights(Difference):
    weight = 0.5 if IS_GNB else 1


class OtherFingerprint(OtherWeights):
    fingerprint = f"weight-{OtherWeights.weight}"


class MissingWeights(Difference):
    def __init__(self, request):
        super().__init__(request)
        if IS_GNB:
            raise FileNotFoundError("weights.pt")


class Raising(Difference):
    def decode(self, payload, state):
        if IS_GNB:
            raise ZeroDivisionError("in the decoder")
        return super().decode(payload, state)


class Crashing(Difference):
    def decode(self, payload, state):
        if IS_GNB:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().decode(payload, state)


class Slow(Difference):
    def decode(self, payload, state):
        time.sleep(0.12 if IS_GNB else 0)
        return super().decode(payload, state)


class Blocking(Difference):
    """Creates the file `decoding`, and waits until it is deleted."""

    def decode(self, payload, state):
        if IS_GNB:
            open("decoding", "w").close()
            while os.path.exists("decoding"):
                time.sleep(0.05)
        return super().decode(payload, state)


class Huge(Difference):
    def estimate_state_bytes(self):
        return 1 << 40


for codec_class in (Difference, *Difference.__subclasses__(), OtherFingerprint):
    csilink.register_codec(codec_class.__name__, csilink.Family("", codec_class))
