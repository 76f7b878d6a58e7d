"""One plain sentence for each signal, from the records of a period and those that it is compared with."""

from streamdrift.diagnosis.sentences.chance import Change, Contrast
from streamdrift.diagnosis.sentences.describe import Sentences, change_of
from streamdrift.diagnosis.sentences.lead import Onset
from streamdrift.diagnosis.sentences.periods import Counts, Period
from streamdrift.diagnosis.sentences.variation import Calibrated, Clustered

__all__ = ["Calibrated", "Change", "Clustered", "Contrast", "Counts", "Onset", "Period", "Sentences", "change_of"]
