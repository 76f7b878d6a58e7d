"""ResNet-18 (He et al., 2016), the label and domain classifier of Failing Loudly."""

import torch
from torch import nn


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            *_normalised(before, after, 3, stride), nn.ReLU(inplace=True), *_normalised(after, after, 3, 1)
        )
        self.shortcut = nn.Sequential(*_normalised(before, after, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(planes) + self.shortcut(planes))


def _normalised(before: int, after: int, side: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(before, after, side, stride, side // 2, bias=False), nn.BatchNorm2d(after)


def resnet18(channels: int, classes: int) -> nn.Sequential:
    """An untrained network with the ImageNet stem, from (rows, channels, height, width) of any size to logits."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = (*_normalised(channels, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    return nn.Sequential(
        *stem, *map(_Block, widths, widths[1:]), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)
    )
