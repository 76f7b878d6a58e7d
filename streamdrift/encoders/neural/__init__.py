"""All that needs torch. Nothing imports this package until a network has to run."""

from streamdrift.core.errors import require

require("torch", "torch")
