"""The errors that csilink raises on purpose. Each message is one line that names the cause.

A message writes a parameter in backticks, as `axes` or `axes='slot,antenna'`. The command line
shows it as its flag, with the value quoted for a shell.
"""


def format_parameter(name: str, value: object) -> str:
    """Format a parameter and its value for an error message. `value` is a Python literal."""
    return f"`{name}={value!r}`"


class CsilinkError(Exception):
    """Base of every error that user input or a peer can cause."""


class SpecError(CsilinkError, ValueError):
    """A codec spec, channel source or other setting is invalid."""


class ShapeError(CsilinkError, ValueError):
    """A codec cannot take this shape or these axes."""


class ModelError(CsilinkError, ValueError):
    """A model is missing, damaged, or made for another purpose."""


class ChannelError(CsilinkError, ValueError):
    """A channel file or matrix is unusable."""


class PayloadError(CsilinkError, ValueError):
    """Bytes are not a report that this codec can decode from this state."""


class ProtocolError(CsilinkError):
    """A peer sent a message that the protocol does not allow at this point."""


class DesyncError(CsilinkError):
    """The gNB's state is not the one that the UE coded against."""
