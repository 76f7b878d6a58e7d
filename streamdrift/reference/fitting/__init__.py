"""From a log of normal records to a reference, in three passes and in bounded memory."""

from streamdrift.reference.fitting.fit import fit_reference

__all__ = ["fit_reference"]
