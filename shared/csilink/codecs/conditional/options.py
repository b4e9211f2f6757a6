"""The options of a `conditional` spec."""

from typing import Self

from pydantic import Field, model_validator

from csilink.arrays import Axes
from csilink.csi.panel import PanelText
from csilink.csi.quantity import Quantity, is_precoder
from csilink.errors import SpecError
from csilink.spec import Options

MIN_NMSE_DB = -60  # the compiled loops work in float32
MIN_BUDGET_BITS = 32
DEFAULT_NMSE_DB = -17.0


class ConditionalOptions(Options):
    """One target, and for precoders the panel."""

    nmse: float | None = Field(
        default=None,
        ge=MIN_NMSE_DB,
        le=-1,
        description="dB, met in every slot (-17 if no target is given)",
    )
    sgcs: float | None = Field(
        default=None,
        ge=0.1,
        le=0.9999,
        description="for precoders, met in every slot (0.9 if no target is given)",
    )
    budget: int | None = Field(
        default=None,
        ge=MIN_BUDGET_BITS,
        le=10_000_000,
        description="maximum bits in any report",
    )
    panel: PanelText | None = Field(default=None, description="N1xN2, for precoders (default 8x2)")
    refresh: int | None = Field(
        default=None,
        ge=0,
        le=10_000_000,
        description="for precoders and joint channels: a key report every N reports; 1 keeps no "
        "history (default 0: only where needed)",
    )

    @model_validator(mode="after")
    def _check_single_target(self) -> Self:
        if sum(target is not None for target in (self.nmse, self.sgcs, self.budget)) > 1:
            raise ValueError("give only one of nmse, sgcs and budget")
        return self

    def implies_precoders(self) -> bool:
        return self.sgcs is not None or self.panel is not None

    def for_axes(self, axes: Axes) -> Self:
        """Return these options with the defaults of channels or of precoders filled in."""
        has_precoders = is_precoder(axes)
        given = self.model_dump(exclude_none=True)
        for name in ("nmse",) if has_precoders else ("sgcs", "panel"):
            if name in given:
                kind, other = ("channels", "sgcs") if has_precoders else ("precoders", "nmse")
                raise SpecError(
                    f"conditional: {name} is for {kind}, not for {' x '.join(axes)}; "
                    f"use {other} or budget, or code {kind} (see --precoders)"
                )
        if self.refresh and Quantity.from_axes(axes) is Quantity.CHANNEL:
            raise SpecError(
                "conditional: refresh is for precoders and joint channels; set `precoders` or "
                "`joint_rx`, or use `recovery='periodic'` with `period`"
            )
        target = (
            {} if self.budget else {"sgcs": 0.9} if has_precoders else {"nmse": DEFAULT_NMSE_DB}
        )
        return self.model_copy(update=target | ({"panel": "8x2"} if has_precoders else {}) | given)
