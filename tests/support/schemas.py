"""The schema of one table, without the rest of a fit."""

from streamdrift.core.ports import Batch
from streamdrift.schema import Survey
from streamdrift.settings.values import FitSettings, Limits


def infer_schema(table, settings=FitSettings(), limits=Limits()):
    survey = Survey(settings, limits)
    survey.add(Batch.of(table))
    return survey.schema()
