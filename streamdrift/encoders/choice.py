"""Which encoders a reference gets, by default and by name."""

import difflib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streamdrift.encoders.base import Encoder
from streamdrift.encoders.bbsd import Hard, Rate, Soft, are_logits
from streamdrift.encoders.draft import Draft
from streamdrift.encoders.fourier import Fourier
from streamdrift.encoders.ngrams import Ngrams
from streamdrift.encoders.pca import Principal
from streamdrift.encoders.pipeline import Pipeline
from streamdrift.encoders.pixels import Pixels, Quality, Standardised, white_of
from streamdrift.encoders.plain import Plain
from streamdrift.encoders.srp import SparseProjection
from streamdrift.encoders.stages import DIMENSIONS, View
from streamdrift.encoders.views import Images, Numbers, Scalars, Texts, view_of
from streamdrift.errors import SettingsError
from streamdrift.ports import Progress, no_progress
from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Frame
from streamdrift.settings import FitSettings, Runtime

if TYPE_CHECKING:
    from streamdrift.schema import Schema

NAMES = ("default", "none", "pca", "srp", "uae", "tae", "bbsds", "bbsdh", "embedding")

_SCALAR_COMPONENTS = 16
_LEAST_ROWS = 2


def fit_encoders(
    schema: "Schema",
    train: Frame,
    settings: FitSettings,
    runtime: Runtime | None = None,
    progress: Progress = no_progress,
) -> list[Encoder]:
    """The encoders that `settings` ask for, fitted on `train`. Their output must be calibrated on other records.

    A field that fewer than two training records hold gets no encoder.
    """
    names = list(dict.fromkeys(settings.encoder)) or ["default"]
    for name in names:
        if name not in NAMES:
            close = difflib.get_close_matches(name.lower(), NAMES, 1)
            hint = f' (did you mean "{close[0]}"?)' if close else ""
            raise SettingsError(f'There is no encoder "{name}"{hint}. Choose from {", ".join(NAMES)}.')
    fitting = _Fitting(schema.fields, train, settings, runtime or Runtime(), progress, names)
    return list({encoder.signal: encoder for encoder in (*fitting.joint(), *fitting.outputs())}.values())


@dataclass(frozen=True)
class _Fitting:
    fields: tuple[Field, ...]
    train: Frame
    settings: FitSettings
    runtime: Runtime
    progress: Progress
    names: list[str]

    @cached_property
    def inputs(self) -> list[Field]:
        return [field for field in self.fields if field.role == "input"]

    @property
    def features(self) -> bool:
        return "mmd" in self.settings.test

    def draft(self, view: View) -> Draft:
        return Draft.of(view, self.train, self.progress)

    def rng(self, name: str) -> np.random.Generator:
        """One for each name, so that an encoder is the same whichever others are asked for."""
        return np.random.default_rng([self.settings.seed, zlib.crc32(name.encode())])

    def joint(self) -> Iterator[Pipeline]:
        names = [name for name in self.names if name not in ("bbsds", "bbsdh", "embedding")]
        scalars = Scalars.fit([f for f in self.inputs if f.type in ("number", "category", "boolean")], self.train)
        if scalars.columns:
            draft = self.draft(scalars)
            for name in names:
                # Every column is tested alone in any case, which is all that these two would do.
                if not ((name == "default" and len(scalars.columns) == 1) or (name == "none" and not self.features)):
                    yield self.represent("pca" if name == "default" else name, draft)
        for field in self.inputs:
            if names and field.type in ("vector", "image", "text"):
                raw = self.draft(view_of(field))
                if len(raw.train) >= _LEAST_ROWS:
                    draft = self.vectorised(raw)
                    yield from (self.represent(name, draft, private=field.private) for name in names)
                    if field.type == "image" and "default" in names:
                        quality = raw.at_most(2000).then(Quality(white_of(raw.view.read(raw.train))))
                        yield quality.finish("joint", "quality", Standardised.fit(quality.vectors))

    def vectorised(self, raw: Draft) -> Draft:
        if isinstance(raw.view, Texts):
            return raw.then(Ngrams.fit(raw.view.read(raw.train)))
        return raw.then(Pixels(white_of(raw.view.read(raw.train)))) if isinstance(raw.view, Images) else raw

    def represent(self, name: str, draft: Draft, *, private: bool = False) -> Pipeline:
        rng = self.rng(name)
        if name == "default":
            # Neighbours are training records in all but their coordinates, which a private field must not leave behind.
            head = Principal.fit(draft.vectors, DIMENSIONS, rng, neighbours=not private, features=True)
            return draft.finish("joint", "combined", head)
        if name == "pca":
            most = _SCALAR_COMPONENTS if isinstance(draft.view, Scalars) else DIMENSIONS
            return draft.finish("joint", name, Principal.fit(draft.vectors, most, rng, features=self.features))
        if name == "srp":
            draft = draft.then_on_vectors(SparseProjection.fit(draft.vectors, rng))
        elif name != "none":
            raise SettingsError(f'The encoder "{name}" is not available.')
        return draft.finish("joint", name, Plain(Fourier.fit(draft.vectors, rng) if self.features else None))

    def outputs(self) -> Iterator[Pipeline]:
        logged = [field for field in self.fields if field.role == "probability"]
        asked = [name for name in self.names if name in ("bbsds", "bbsdh")]
        if asked and not logged:
            raise SettingsError(
                f"--encoder {asked[0]} needs a classifier's outputs. Name the logged ones with --probabilities, or "
                "give the classifier with --model."
            )
        if logged and len((draft := self.draft(Numbers.of(logged))).train) >= _LEAST_ROWS:
            yield from (self.bbsd(name, draft) for name in asked or ["bbsds"])
        if self.settings.threshold is not None:
            scored = logged or [f for f in self.fields if f.role == "prediction" and f.type == "number"]
            if not 1 <= (view := Numbers.of(scored)).length <= 2:
                raise SettingsError(
                    "--threshold needs the probability of the positive class. Name one column with --probabilities, or "
                    "two with the positive class last."
                )
            if len((draft := self.draft(view)).train) >= _LEAST_ROWS:
                yield draft.finish("model", "threshold", Rate(self.settings.threshold))

    def bbsd(self, name: str, draft: Draft) -> Pipeline:
        logits = are_logits(draft.vectors)
        if name == "bbsdh":
            alone = Rate(0.0 if logits else self.settings.threshold or 0.5)
            return draft.finish("model", name, Hard() if draft.vectors.shape[1] > 1 else alone)
        head = Soft(logits)
        if self.features and (values := head(draft.vectors).values) is not None:
            head = replace(head, fourier=Fourier.fit(values, self.rng(name)))
        return draft.finish("model", name, head)
