"""Evidence becomes incidents, which open, gain signals and close."""

from streamdrift.incidents.judge import Judge
from streamdrift.incidents.ledger import Ledger

__all__ = ["Judge", "Ledger"]
