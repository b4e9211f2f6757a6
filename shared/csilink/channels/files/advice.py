"""The error that says which options read a file."""

from collections.abc import Mapping

from csilink.errors import ChannelError, format_parameter


class MissingOptionsError(ChannelError):
    """A file needs more options, and the likeliest ones are known.

    Attributes:
        finding: What was found in the file.
        options: The keywords of `open_source` to add.
    """

    finding: str
    options: Mapping[str, object]


def create_options_error(
    finding: str, options: Mapping[str, object], remark: str = ""
) -> MissingOptionsError:
    """Return the error `FINDING; add OPTIONS`, followed by `remark`."""
    parameters = " ".join(format_parameter(name, value) for name, value in options.items())
    error = MissingOptionsError(f"{finding}; add {parameters}{remark}")
    error.finding = finding
    error.options = options
    return error
