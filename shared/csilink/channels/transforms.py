"""The angular-delay transform and its inverse, under their documented names."""

from csilink.csi.transforms import to_angular_delay, to_frequency

__all__ = ["to_angular_delay", "to_frequency"]
