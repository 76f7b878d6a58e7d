"""Representations of records, on which the two-sample tests run."""

from streamdrift.encoders.base import Encoded, Encoder
from streamdrift.encoders.choice import NAMES, fit_encoders
from streamdrift.encoders.loading import load_encoder
from streamdrift.encoders.own import CustomEncoder, encoder_names

__all__ = ["NAMES", "CustomEncoder", "Encoded", "Encoder", "encoder_names", "fit_encoders", "load_encoder"]
