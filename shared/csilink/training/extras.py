"""The error for code that needs PyTorch in an installation without it."""

from importlib.util import find_spec

from csilink.errors import CsilinkError


class MissingExtraError(CsilinkError, ImportError):
    """An optional dependency is not installed."""


def require_torch() -> None:
    """Raise `MissingExtraError` unless PyTorch is installed. It is not imported."""
    if find_spec("torch") is None:
        raise MissingExtraError("training and csilink.nn need PyTorch: pip install '.[train]'")
