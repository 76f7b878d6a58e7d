"""The autoencoders of Failing Loudly: dense for tables and vectors, and three convolutional stages for images."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from streamdrift.encoders.stages import DIMENSIONS

_FILTERS = (16, 16, 32)


class Autoencoder(nn.Module):
    """Maps flat records to their codes, followed by the squared error of their reconstruction if it has a decoder.

    `shape` is (length,) or (height, width, channels). The code comes from a dense layer, so that none of its dimensions
    is constant over an image's background.
    """

    def __init__(self, shape: Sequence[int], *, decodes: bool) -> None:
        super().__init__()
        self.shape = tuple(shape)
        # A code as long as the record could be a copy of it, which teaches nothing.
        self.code_length = min(DIMENSIONS, math.ceil(math.prod(shape) / (2 if decodes else 1)))
        encoder, decoder = (_dense if len(shape) == 1 else _convolutional)(self.shape, self.code_length)
        self.encoder, self.decoder = encoder, decoder if decodes else None
        for layer in self.encoder:
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.to(memory_format=torch.channels_last)

    def forward(self, records: torch.Tensor) -> torch.Tensor:
        if len(self.shape) > 1:
            records = records.reshape(-1, *self.shape).permute(0, 3, 1, 2)
        codes: torch.Tensor = self.encoder(records)
        if self.decoder is None:
            return codes
        rebuilt = self.decoder(codes)[tuple(slice(size) for size in records.shape)]
        errors = (rebuilt.float() - records).square().mean(dim=tuple(range(1, records.ndim)))
        return torch.cat([codes.float(), errors[:, None]], dim=1)


def _dense(shape: tuple[int, ...], code: int) -> tuple[nn.Sequential, nn.Sequential]:
    hidden = min(256, max(64, 4 * shape[0]))

    def stack(first: int, last: int) -> nn.Sequential:
        inner = (nn.Linear(first, hidden), nn.ReLU(), nn.Linear(hidden, hidden // 2), nn.ReLU())
        return nn.Sequential(*inner, nn.Linear(hidden // 2, last))

    return stack(shape[0], code), stack(code, shape[0])


def _convolutional(shape: tuple[int, ...], code: int) -> tuple[nn.Sequential, nn.Sequential]:
    height, width, channels = shape
    smallest = (_FILTERS[-1], math.ceil(height / 8), math.ceil(width / 8))
    down: list[nn.Module] = []
    up: list[nn.Module] = []
    for fewer, more in zip((channels, *_FILTERS), _FILTERS, strict=False):
        down += [nn.Conv2d(fewer, more, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(inplace=True)]
        # Each stage doubles the sides by making four pixels of one, which costs a quarter of upsampling first.
        up = [nn.ReLU(), nn.Conv2d(more, 4 * fewer, 3, padding=1), nn.PixelShuffle(2), *up]
    encoder = nn.Sequential(*down, nn.Flatten(), nn.Linear(math.prod(smallest), code))
    return encoder, nn.Sequential(nn.Linear(code, math.prod(smallest)), nn.Unflatten(1, smallest), *up)
