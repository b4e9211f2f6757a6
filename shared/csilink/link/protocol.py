"""The handshake, and the constants that both ends of the protocol share."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.base import Codec
from csilink.errors import ProtocolError
from csilink.link.config import MAX_DELAY, MAX_REPORT_PERIOD, SessionConfig
from csilink.link.recovery import POLICIES
from csilink.v1 import feedback_pb2 as pb

VERSION = 1
MAX_MESSAGE_BYTES = 8 << 20
MAX_SLOTS_PER_MESSAGE = 64
GROUND_TRUTH_DTYPE = "<c8"
_ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def validate_id(description: str, identifier: str) -> None:
    """Restrict ids to characters that are safe in pages, URLs, labels and spreadsheets."""
    if not _ID_PATTERN.fullmatch(identifier):
        raise ProtocolError(
            f"the {description} {identifier[:80]!r} must be 1 to 64 letters, digits, dots, dashes "
            "or underscores, and begin with a letter or digit"
        )


def make_hello(
    codec: Codec[Any], config: SessionConfig, null_subcarriers: tuple[int, ...] = ()
) -> pb.Hello:
    """Return a handshake without its ids."""
    wire_value: Any = POLICIES[config.recovery].wire_value
    return pb.Hello(
        version=VERSION,
        codec=codec.spec,
        fingerprint=codec.fingerprint,
        shape=codec.shape,
        axes=codec.axes,
        auto_rank=codec.auto_rank,
        recovery=wire_value,
        report_delay=config.delay,
        ack_delay=config.ack_delay,
        lossy_acks=config.has_lossy_acks,
        report_period=config.report_period,
        predicted=config.is_predicted,
        unused_rows=null_subcarriers,
    )


def read_session_config(hello: pb.Hello) -> SessionConfig:
    """Return the configuration that a handshake asks for, or raise `ProtocolError`."""
    names = {policy.wire_value: name for name, policy in POLICIES.items()}
    if hello.recovery not in names:
        raise ProtocolError(f"there is no recovery policy number {hello.recovery}")
    if max(hello.report_delay, hello.ack_delay) > MAX_DELAY:
        raise ProtocolError(f"a delay may be at most {MAX_DELAY} slots")
    if hello.report_period > MAX_REPORT_PERIOD:
        raise ProtocolError(f"report_period may be at most {MAX_REPORT_PERIOD} slots")
    return SessionConfig(
        recovery=names[hello.recovery],
        delay=hello.report_delay,
        ack_delay=hello.ack_delay,
        has_lossy_acks=hello.lossy_acks,
        report_period=hello.report_period or 1,
        is_predicted=hello.predicted,
    )


@lru_cache(maxsize=16)
def _make_probe_pattern(size: int) -> Complex:
    return np.exp(1j * np.arange(size, dtype=float) ** 2)


def compute_probe(reconstruction: Complex) -> float:
    """Project a reconstruction onto a fixed chirp, to detect drift between float decoders."""
    return float(np.dot(_make_probe_pattern(reconstruction.size), reconstruction.ravel()).real)
