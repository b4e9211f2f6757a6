"""From two PyTorch modules to a paper's plot and table, in paper/: python autoencoder.py

The file is a plugin too: csilink train --plugin autoencoder.py --codec mine --out mine.safetensors
"""

from torch import nn

import csilink
from csilink.nn import AutoencoderCodec, make_family


def create_encoder(width=16):
    """Map (batch, 2, 32, 32) to codewords of (batch, 2, 8, 8)."""
    return nn.Sequential(
        nn.Conv2d(2, width, 4, stride=2, padding=1, bias=False),
        nn.LeakyReLU(0.3),
        nn.Conv2d(width, 2, 4, stride=2, padding=1, bias=False),
    )


def create_decoder(width=16):
    """Map the codewords back."""
    return nn.Sequential(
        nn.ConvTranspose2d(2, 2 * width, 4, stride=2, padding=1, bias=False),
        nn.LeakyReLU(0.3),
        nn.Conv2d(2 * width, width, 3, padding=1, bias=False),
        nn.LeakyReLU(0.3),
        nn.ConvTranspose2d(width, 2, 4, stride=2, padding=1, bias=False),
    )


csilink.register_codec("mine", make_family(create_encoder, create_decoder))

if __name__ == "__main__":
    codec = AutoencoderCodec(create_encoder(), create_decoder(), name="mine", differential=True)
    codec.fit("outdoor", steps=1000, learning_rate=0.01)
    markovnet = [f"markovnet:ratio={ratio}" for ratio in (64, 32, 16)]
    conditional = [f"conditional:nmse={nmse}" for nmse in (-3, -10, -25, -40)]
    results = csilink.evaluate([codec, *markovnet, *conditional], "outdoor", count=20, loss=0.1)
    print(comparison := results.compare())
    comparison.save("paper")
