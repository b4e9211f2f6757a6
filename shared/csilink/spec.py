"""The `NAME[:key=value,...]` syntax of codec specs and channel scenarios."""

from collections.abc import Callable, Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from csilink.errors import SpecError, format_parameter


def parse_spec(spec: str) -> tuple[str, dict[str, str]]:
    """Split a spec into its name and its options."""
    name, _, rest = spec.partition(":")
    options: dict[str, str] = {}
    for item in filter(str.strip, rest.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or not value:
            raise SpecError(f"cannot read {item!r} in {spec!r}: write NAME:key=value,key=value")
        if key in options:
            raise SpecError(f"{spec!r} sets {key} twice")
        options[key] = value
    return name.strip(), options


def format_spec(name: str, options: Mapping[str, object]) -> str:
    """Format a spec, as the inverse of `parse_spec`."""
    items = ",".join(f"{key}={_format_value(value)}" for key, value in options.items())
    return f"{name}:{items}" if items else name


def _format_value(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def require_one_of(*allowed: int) -> Callable[[int], int]:
    """Return a validator for an option that takes only these numbers."""

    def validate_choice(value: int) -> int:
        if value not in allowed:
            raise ValueError(f"it must be one of {', '.join(map(str, allowed))}")
        return value

    return validate_choice


class Options(BaseModel):
    """Frozen, validated settings with one-line validation errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def for_axes(self, axes: tuple[str, ...]) -> Self:
        """Return a codec's options with the defaults filled in, where those depend on the axes."""
        return self

    def implies_precoders(self) -> bool:
        """Return whether a codec with these options codes precoders only."""
        return False

    @classmethod
    def read(cls, owner: str | None, values: Mapping[str, object]) -> Self:
        """Validate `values`, and raise `SpecError` for the first invalid one.

        `owner` names the spec or file that the values come from. With None, they are parameters.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        prefix = f"{owner}: " if owner else ""
        if not first["loc"]:
            raise SpecError(f"{prefix}{cause}")
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            known = ", ".join(cls.model_fields) or "none"
            raise SpecError(f"{owner or 'the call'} has no option {name!r}; it takes {known}")
        if first["type"] == "missing":
            raise SpecError(f"{owner or 'the call'} must set {first['loc'][-1]}")
        value = first["input"]
        setting = f"{name}={value}" if owner else format_parameter(name, value)
        raise SpecError(f"{prefix}{setting} is invalid: {cause}")
