"""What every torch model has once it is opened."""

import hashlib
from typing import Any

import torch
from torch import nn

from streamdrift.encoders.opened import Opened


class OpenedWithTorch(Opened):
    network: Any

    def _note(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.torch_gpu = device if self.on_gpu else None

    def digest(self) -> str:
        """Of its parameters, whatever their names and order, so that a module and its export agree."""
        if not isinstance(self.network, nn.Module):
            return ""
        hashes = {
            hashlib.sha256(parameter.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data).digest()
            for parameter in self.network.parameters()
        }
        return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()
