"""What every model offers once it is opened."""

import hashlib
from abc import abstractmethod
from typing import Any

import torch
from torch import nn

from streamdrift.encoders.stages import Array, Rows


class Opened:
    """A model on its device. `classifies` is None where only its output can tell."""

    origin: str
    network: Any
    classifies: bool | None = None

    def accepts(self, kind: str) -> bool:
        """Whether it could take an image, text or numbers."""
        return True

    @abstractmethod
    def run(self, rows: Rows, white: float, *, precise: bool = False) -> Array:
        """Its outputs for Arrow text, a matrix, or (rows, height, width, channels) with white at `white`."""

    def digest(self) -> str:
        """Of its parameters, whatever their names and order, so that a module and its export agree."""
        if not isinstance(self.network, nn.Module):
            return ""
        hashes = {
            hashlib.sha256(parameter.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data).digest()
            for parameter in self.network.parameters()
        }
        return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()
