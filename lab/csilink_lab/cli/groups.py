"""Groups of options that several commands share, each declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Plugins = Annotated[
    list[Path] | None,
    Option(metavar="FILE.py", help="Import a file that calls csilink.register_codec."),
]


@dataclass(frozen=True)
class OptionGroup:
    """A dataclass whose fields are typer options. A command takes it as one parameter."""

    def get_given_values(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as the library's keywords."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that typer sees each field of its option groups as a parameter.

    Every command also gets `--plugin`, whose files are imported before it runs. A command that
    passes them on to other processes declares the parameter `plugin` itself.
    """
    groups: dict[str, type[OptionGroup]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.default, OptionGroup):
            groups[name] = type(parameter.default)
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)
    declares_plugin = "plugin" in inspect.signature(command).parameters
    if not declares_plugin:
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter("plugin", kind, default=None, annotation=Plugins))

    @wraps(command)
    def run_command(**values: Any) -> None:
        if plugins := (values["plugin"] if declares_plugin else values.pop("plugin")):
            from csilink.codecs.plugins import load_plugins

            load_plugins(plugins)
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return run_command
