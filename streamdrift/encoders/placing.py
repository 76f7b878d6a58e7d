"""Which of a reference's work goes to the GPU, beside the models that run there."""

from collections.abc import Sequence
from dataclasses import replace

from streamdrift.encoders.pipeline import Encoder
from streamdrift.encoders.pixels import Quality, sums_pairwise
from streamdrift.encoders.stages import ModelStep
from streamdrift.encoders.views import Images


def placed(encoders: Sequence[Encoder]) -> Sequence[Encoder]:
    """Encoders with the same outputs, of which `quality` uses the GPU if a torch model does. It loads the models.

    The other steps that read every pixel cost the host little more than it would take to send them.
    """
    models = (step for encoder in encoders for step in encoder.steps if isinstance(step, ModelStep))
    if (device := next((step.torch_gpu for step in models if step.torch_gpu is not None), None)) is None:
        return encoders
    from streamdrift.encoders.neural.quality import DeviceQuality

    def moved(encoder: Encoder) -> Encoder:
        match encoder.view, encoder.steps:
            case Images(shape=shape), [Quality() as step] if sums_pairwise(shape):
                return replace(encoder, steps=[DeviceQuality(step, tuple(shape), device)])
        return encoder

    return [moved(encoder) for encoder in encoders]
