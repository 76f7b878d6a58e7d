"""The model of the `model` case. A reference holds a digest of its weights, so they never change."""

import torch
from torch import nn


class _Exact(nn.Linear):
    """Many of the case's images tie. In single precision the order of the sum, which differs between versions of torch,
    would decide on which side of a cut they fall.
    """

    def forward(self, pixels):
        return nn.functional.linear(pixels.double(), self.weight.double()).float()


def build():
    """Tells bars in the left half of an 8 by 8 image from those in the right half."""
    layer = _Exact(64, 2, bias=False)
    slope = ((torch.arange(8) - 3.5) / 16).repeat(8)
    layer.weight = nn.Parameter(torch.stack([-slope, slope]))
    return nn.Sequential(nn.Flatten(), layer)
