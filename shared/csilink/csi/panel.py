"""The gNB's dual-polarised antenna panel, as TS 38.214 numbers its ports."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from csilink.errors import ShapeError

MAX_PORT_COUNT = 256


class Panel(NamedTuple):
    """N1 columns by N2 rows. Ports run polarisation, then N1, then N2 fastest."""

    n1: int
    n2: int

    @classmethod
    def parse(cls, text: str) -> Panel:
        """Parse `N1xN2`, or raise `ValueError`."""
        match = re.fullmatch(r"([1-9][0-9]?)x([1-9][0-9]?)", text)
        if not match:
            raise ValueError("write it as N1xN2, such as 8x2")
        panel = cls(int(match[1]), int(match[2]))
        if panel.ports > MAX_PORT_COUNT:
            raise ValueError(f"a panel has at most {MAX_PORT_COUNT} ports")
        return panel

    def __str__(self) -> str:
        return f"{self.n1}x{self.n2}"

    @property
    def ports(self) -> int:
        """The number of ports: two polarisations for each position."""
        return 2 * self.n1 * self.n2

    def check_port_count(self, ports: int) -> None:
        """Raise `ShapeError` unless the panel has this many ports."""
        if ports != self.ports:
            raise ShapeError(
                f"panel={self} has 2 * N1 * N2 = {self.ports} ports, but the precoders have "
                f"{ports}; set panel=N1xN2 to match"
            )


PanelText = Annotated[str, AfterValidator(lambda text: str(Panel.parse(text.lower())))]
