"""Representations of records, on which the two-sample tests run."""

from streamdrift.encoders.base import Encoded, Encoder
from streamdrift.encoders.choice import NAMES, fit_encoders
from streamdrift.encoders.loading import load_encoder

__all__ = ["NAMES", "Encoded", "Encoder", "fit_encoders", "load_encoder"]
