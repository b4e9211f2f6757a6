"""Makes the example codec available to `--plugin`, with nothing to install."""

from csilink_largest import FAMILY

import csilink

csilink.register_codec("largest", FAMILY)
