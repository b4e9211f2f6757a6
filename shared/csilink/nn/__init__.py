"""PyTorch models as codecs, channels as data sets, and the trainers of the built-in codecs."""

from csilink.training.extras import require_torch

require_torch()

from csilink.nn.codec import AutoencoderCodec  # noqa: E402
from csilink.nn.dataset import ChannelDataset  # noqa: E402
from csilink.nn.family import make_family  # noqa: E402
from csilink.nn.loop import TrainingLoop  # noqa: E402

__all__ = ["AutoencoderCodec", "ChannelDataset", "TrainingLoop", "make_family"]
