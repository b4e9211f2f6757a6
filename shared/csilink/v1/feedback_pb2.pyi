from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Recovery(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RECOVERY_REWIND: _ClassVar[Recovery]
    RECOVERY_NONE: _ClassVar[Recovery]
    RECOVERY_PERIODIC: _ClassVar[Recovery]
    RECOVERY_RESET: _ClassVar[Recovery]
    RECOVERY_RETRANSMIT: _ClassVar[Recovery]
    RECOVERY_NACK: _ClassVar[Recovery]
RECOVERY_REWIND: Recovery
RECOVERY_NONE: Recovery
RECOVERY_PERIODIC: Recovery
RECOVERY_RESET: Recovery
RECOVERY_RETRANSMIT: Recovery
RECOVERY_NACK: Recovery

class Uplink(_message.Message):
    __slots__ = ("hello", "slots")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    slots: Slots
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., slots: _Optional[_Union[Slots, _Mapping]] = ...) -> None: ...

class Downlink(_message.Message):
    __slots__ = ("welcome", "committed", "failure")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    committed: Committed
    failure: Failure
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., committed: _Optional[_Union[Committed, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("version", "ue_id", "run_id", "codec", "fingerprint", "shape", "axes", "first_slot", "recovery", "report_delay", "ack_delay", "lossy_acks", "unused_rows", "own_figures", "note", "report_period", "predicted", "auto_rank", "warmup", "session_start", "settings")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    UE_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    CODEC_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    FIRST_SLOT_FIELD_NUMBER: _ClassVar[int]
    RECOVERY_FIELD_NUMBER: _ClassVar[int]
    REPORT_DELAY_FIELD_NUMBER: _ClassVar[int]
    ACK_DELAY_FIELD_NUMBER: _ClassVar[int]
    LOSSY_ACKS_FIELD_NUMBER: _ClassVar[int]
    UNUSED_ROWS_FIELD_NUMBER: _ClassVar[int]
    OWN_FIGURES_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REPORT_PERIOD_FIELD_NUMBER: _ClassVar[int]
    PREDICTED_FIELD_NUMBER: _ClassVar[int]
    AUTO_RANK_FIELD_NUMBER: _ClassVar[int]
    WARMUP_FIELD_NUMBER: _ClassVar[int]
    SESSION_START_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    version: int
    ue_id: str
    run_id: str
    codec: str
    fingerprint: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    axes: _containers.RepeatedScalarFieldContainer[str]
    first_slot: int
    recovery: Recovery
    report_delay: int
    ack_delay: int
    lossy_acks: bool
    unused_rows: _containers.RepeatedScalarFieldContainer[int]
    own_figures: bool
    note: str
    report_period: int
    predicted: bool
    auto_rank: bool
    warmup: int
    session_start: int
    settings: str
    def __init__(self, version: _Optional[int] = ..., ue_id: _Optional[str] = ..., run_id: _Optional[str] = ..., codec: _Optional[str] = ..., fingerprint: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., axes: _Optional[_Iterable[str]] = ..., first_slot: _Optional[int] = ..., recovery: _Optional[_Union[Recovery, str]] = ..., report_delay: _Optional[int] = ..., ack_delay: _Optional[int] = ..., lossy_acks: _Optional[bool] = ..., unused_rows: _Optional[_Iterable[int]] = ..., own_figures: _Optional[bool] = ..., note: _Optional[str] = ..., report_period: _Optional[int] = ..., predicted: _Optional[bool] = ..., auto_rank: _Optional[bool] = ..., warmup: _Optional[int] = ..., session_start: _Optional[int] = ..., settings: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("next_slot", "resumed")
    NEXT_SLOT_FIELD_NUMBER: _ClassVar[int]
    RESUMED_FIELD_NUMBER: _ClassVar[int]
    next_slot: int
    resumed: bool
    def __init__(self, next_slot: _Optional[int] = ..., resumed: _Optional[bool] = ...) -> None: ...

class Slots(_message.Message):
    __slots__ = ("slots", "confirm")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    CONFIRM_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedCompositeFieldContainer[Slot]
    confirm: bool
    def __init__(self, slots: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., confirm: _Optional[bool] = ...) -> None: ...

class Committed(_message.Message):
    __slots__ = ("next_slot",)
    NEXT_SLOT_FIELD_NUMBER: _ClassVar[int]
    next_slot: int
    def __init__(self, next_slot: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("slot", "bits", "lost", "payloads", "key", "reference", "digest", "probe", "truth", "nmse", "sgcs", "other_metrics", "uci_bits")
    class OtherMetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SLOT_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    TRUTH_FIELD_NUMBER: _ClassVar[int]
    NMSE_FIELD_NUMBER: _ClassVar[int]
    SGCS_FIELD_NUMBER: _ClassVar[int]
    OTHER_METRICS_FIELD_NUMBER: _ClassVar[int]
    UCI_BITS_FIELD_NUMBER: _ClassVar[int]
    slot: int
    bits: int
    lost: bool
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    key: bool
    reference: int
    digest: int
    probe: float
    truth: bytes
    nmse: float
    sgcs: float
    other_metrics: _containers.ScalarMap[str, float]
    uci_bits: int
    def __init__(self, slot: _Optional[int] = ..., bits: _Optional[int] = ..., lost: _Optional[bool] = ..., payloads: _Optional[_Iterable[bytes]] = ..., key: _Optional[bool] = ..., reference: _Optional[int] = ..., digest: _Optional[int] = ..., probe: _Optional[float] = ..., truth: _Optional[bytes] = ..., nmse: _Optional[float] = ..., sgcs: _Optional[float] = ..., other_metrics: _Optional[_Mapping[str, float]] = ..., uci_bits: _Optional[int] = ...) -> None: ...

class Subscription(_message.Message):
    __slots__ = ("ue_ids", "metrics_only")
    UE_IDS_FIELD_NUMBER: _ClassVar[int]
    METRICS_ONLY_FIELD_NUMBER: _ClassVar[int]
    ue_ids: _containers.RepeatedScalarFieldContainer[str]
    metrics_only: bool
    def __init__(self, ue_ids: _Optional[_Iterable[str]] = ..., metrics_only: _Optional[bool] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("slot", "gap")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    slot: SlotResult
    gap: Gap
    def __init__(self, slot: _Optional[_Union[SlotResult, _Mapping]] = ..., gap: _Optional[_Union[Gap, _Mapping]] = ...) -> None: ...

class SlotResult(_message.Message):
    __slots__ = ("ue_id", "run", "slot", "kind", "in_sync", "metrics", "shape", "reconstruction")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    UE_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    IN_SYNC_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    RECONSTRUCTION_FIELD_NUMBER: _ClassVar[int]
    ue_id: str
    run: int
    slot: int
    kind: str
    in_sync: bool
    metrics: _containers.ScalarMap[str, float]
    shape: _containers.RepeatedScalarFieldContainer[int]
    reconstruction: bytes
    def __init__(self, ue_id: _Optional[str] = ..., run: _Optional[int] = ..., slot: _Optional[int] = ..., kind: _Optional[str] = ..., in_sync: _Optional[bool] = ..., metrics: _Optional[_Mapping[str, float]] = ..., shape: _Optional[_Iterable[int]] = ..., reconstruction: _Optional[bytes] = ...) -> None: ...

class Gap(_message.Message):
    __slots__ = ("ue_id", "run", "first_slot", "slot_count")
    UE_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    FIRST_SLOT_FIELD_NUMBER: _ClassVar[int]
    SLOT_COUNT_FIELD_NUMBER: _ClassVar[int]
    ue_id: str
    run: int
    first_slot: int
    slot_count: int
    def __init__(self, ue_id: _Optional[str] = ..., run: _Optional[int] = ..., first_slot: _Optional[int] = ..., slot_count: _Optional[int] = ...) -> None: ...
