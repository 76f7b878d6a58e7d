"""The findings of `--test classifier`."""

from typing import TYPE_CHECKING

import numpy as np

from streamdrift.comparison.findings import Finding
from streamdrift.comparison.resnet import LEAST_ROWS, resnet_test
from streamdrift.comparison.samples import draw
from streamdrift.comparison.views import Views
from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import Progress
from streamdrift.core.results import SignalName
from streamdrift.encoders.pipeline import mapped
from streamdrift.encoders.pixels import Pixels, shrunk_shape, white_of
from streamdrift.encoders.views import Images
from streamdrift.settings.values import Runtime

if TYPE_CHECKING:
    from streamdrift.diagnosis.ranking import Ranking

_IMAGES = 10_000
_TOO_FEW = "too few rows to train a classifier"


def tree_finding(ranking: "Ranking | None") -> Finding:
    """From the classifier that also ranks the anomalous records. The effect is 0 for guessing, and 1 for no error."""
    name = SignalName(None, "joint", "classifier")
    if ranking is None:
        return Finding(name, reason=_TOO_FEW)
    return Finding(name, ranking.pvalue, max(0.0, 2 * ranking.accuracy - 1))


def resnet_findings(views: Views, seed: int, runtime: Runtime, progress: Progress) -> list[Finding]:
    fields = [field for field in views.schema.fields if field.type == "image" and field.role == "input"]
    if not fields:
        raise SettingsError("--model resnet18 needs a column of images. Leave it out to classify other columns.")
    findings = []
    for field in fields:
        name, view = SignalName(field.name, "joint", "classifier"), Images((field.name,), field.shape)
        steps, shape = [Pixels(white_of(view.read(views.first)))], shrunk_shape(field.shape)
        frames = (draw(frame, _IMAGES, seed) for frame in (views.first, views.second))
        sides = [[part.vectors.reshape(-1, *shape) for part in mapped(view, steps, frame)] for frame in frames]
        if min(sum(map(len, side)) for side in sides) < LEAST_ROWS:
            findings.append(Finding(name, reason=_TOO_FEW))
            continue
        first, second = map(np.concatenate, sides)
        evidence, _ = resnet_test(first, second, device=runtime.device, seed=seed, progress=progress)
        findings.append(Finding(name, evidence.pvalue, max(0.0, 2 * evidence.statistic - 1)))
    return findings
