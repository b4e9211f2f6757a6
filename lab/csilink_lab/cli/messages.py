"""Turning the parameters that a library message names into command-line flags."""

import ast
import re
import shlex

_PARAMETER = re.compile(r"`([a-z][a-z0-9_]*)(?:=([^`]+))?`")


def format_flag(name: str, value: object = True) -> str:
    """Format a parameter as a flag, with its value quoted for a shell."""
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag} {shlex.quote(str(value))}"


def format_flags(message: str) -> str:
    """Replace each `name` and `name=literal` in backticks by its flag."""

    def replace_parameter(match: re.Match[str]) -> str:
        try:
            return format_flag(match[1], ast.literal_eval(match[2] or "True"))
        except ValueError, SyntaxError:
            return match[0]

    return _PARAMETER.sub(replace_parameter, message)
