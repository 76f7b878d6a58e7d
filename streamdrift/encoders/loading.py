"""Encoders from their saved state. The state only chooses among the stages listed here, so it can run no code."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamdrift.core.errors import InputError
from streamdrift.core.ports import State
from streamdrift.core.results import SignalName
from streamdrift.encoders.base import Encoder
from streamdrift.encoders.bbsd import Hard, Rate, Soft
from streamdrift.encoders.fourier import Fourier
from streamdrift.encoders.model import Model
from streamdrift.encoders.neighbours import Neighbours
from streamdrift.encoders.networks import Network
from streamdrift.encoders.ngrams import Ngrams
from streamdrift.encoders.own import Custom, Records
from streamdrift.encoders.pca import Principal
from streamdrift.encoders.pipeline import Pipeline
from streamdrift.encoders.pixels import Pixels, Quality, Standardised
from streamdrift.encoders.plain import Plain
from streamdrift.encoders.repeats import Repeats
from streamdrift.encoders.srp import SparseProjection
from streamdrift.encoders.stages import ModelStep
from streamdrift.encoders.views import Images, Numbers, Scalars, Texts
from streamdrift.settings.values import Runtime

if TYPE_CHECKING:
    from streamdrift.schema import Schema

_VIEWS = (Scalars, Numbers, Images, Texts, Records)
_STEPS = (Pixels, Quality, Ngrams, SparseProjection, Network, Model, Custom, Repeats)
_HEADS = (Plain, Principal, Standardised, Soft, Hard, Rate)
_STAGES: dict[str, Any] = {stage.tag: stage for stage in (*_VIEWS, *_STEPS, *_HEADS, Fourier, Neighbours)}


def load_encoder(state: State, schema: "Schema", runtime: Runtime | None = None) -> Encoder:
    """The encoder that gave `state`. Needs neither torch nor the user's model until `prepare` or `encode` is called."""
    try:
        steps = [_stage(step) for step in state["steps"]]
        for step in steps:
            if isinstance(step, ModelStep):
                step.bind(runtime or Runtime())
        encoder = Pipeline(
            SignalName(*state["signal"]), _stage(state["view"]), steps, _stage(state["head"]), int(state["inputs"])
        )
        encoder.head(np.empty((0, encoder.inputs)))
        if unknown := set(encoder.columns) - {field.name for field in schema.fields}:
            raise ValueError(f"it reads {min(unknown)!r}, which is not in the schema")
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(
            f"A saved encoder is damaged or from a later version ({error}). Upgrade streamdrift or fit again."
        ) from error
    return encoder


def _stage(state: State) -> Any:
    arguments = {name: _stage(value) if isinstance(value, dict) else value for name, value in state.items()}
    return _STAGES[arguments.pop("stage")](**arguments)
