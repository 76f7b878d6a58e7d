"""What a user can choose, as plain values. Each field is a flag and a configuration key of the same name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamdrift.core.errors import SettingsError
from streamdrift.core.spans import Span

MEBIBYTE = 2**20
# Metrics that run from 0 to 1, and those that have no bound.
SHARES, ERRORS = ("accuracy", "precision", "recall", "f1", "roc_auc"), ("log_loss", "mae", "rmse")


@dataclass(frozen=True)
class Limits:
    """Bounds on input, set above real use. Each is raised with `--limit NAME=VALUE`; None means no limit."""

    record_bytes: int | None = 16 * MEBIBYTE
    nesting: int | None = 32
    columns: int | None = 10_000
    image_pixels: int | None = 50_000_000
    # Compressed input is streamed, so its bound is on growth: decompressed bytes per compressed byte.
    decompression_ratio: int | None = 1000
    # For what has to be held whole, such as both sides of `compare` or one array of an archive.
    loaded_bytes: int | None = 8192 * MEBIBYTE
    reference_bytes: int | None = 2048 * MEBIBYTE
    # How far apart a request and its response may lie in a log, and how long a live one waits.
    response_bytes: int | None = 128 * MEBIBYTE
    response_seconds: int | None = 30


@dataclass(frozen=True)
class ReadSettings:
    """How bytes become records, and which records are kept. None means that it is detected."""

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    since: str | None = None
    until: str | None = None
    where: tuple[str, ...] = ()
    avro_schema: str | None = None
    proto_schema: str | None = None
    schema_registry: str | None = field(default=None, repr=False)
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)
    kafka_client: str = "kafka-python"
    limits: Limits = Limits()
    envelope: Any = None
    features: tuple[str, ...] = ()
    # These two are no options. The first asks a source for whole messages, which an envelope then opens. The second has
    # the columns and globs that options name: a key, a header or a field of an envelope is a column only if it is.
    messages: bool = False
    named: tuple[str, ...] = ()
    # Nor are these, by which a source may give `coded` columns as dictionaries, and `unused` ones empty.
    coded: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    # Nor this, by which a source may put records in a temporary file to save memory.
    frugal: bool = False


@dataclass(frozen=True)
class FitSettings:
    """What is monitored and how it is cut into windows. Lists of columns may hold globs."""

    time: str | None = None
    time_format: str | None = None
    timezone: str = "UTC"
    id: str | None = None
    ignore: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    type: Mapping[str, str] = field(default_factory=dict)
    probabilities: tuple[str, ...] = ()
    prediction: str | None = None
    threshold: float | None = None
    label: str | None = None
    encoder: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    seed: int = 0
    hop: Span | None = None
    window: tuple[Span, ...] = ()
    lateness: Span | None = None
    # Stretches of the reference to leave out, each "FROM..TO" in times or row numbers, or "auto".
    exclude: tuple[str, ...] = ()
    segment: tuple[str, ...] = ()
    # How the reference's log was read, and so how later ones are unless their own options say otherwise.
    envelope: Any = None
    features: tuple[str, ...] = ()


class Harm(NamedTuple):
    """A metric that harm is judged by, and the `loss` that matters, if not its default. 5% is a `percent` of 0.05."""

    metric: str
    loss: float | None = None
    percent: bool = False

    def __str__(self) -> str:
        if self.loss is None:
            return self.metric
        return f"{self.metric}={100 * self.loss:.12g}%" if self.percent else f"{self.metric}={self.loss:.12g}"


@dataclass(frozen=True)
class Decision:
    """When evidence becomes an incident. A reference keeps these, and they can change without a new fit.

    None leaves a field as the reference has it, or at its default.
    """

    false_alarm_every: Span | None = None
    alpha: float | None = None
    mute: tuple[str, ...] | None = None
    min_effect: float | None = None
    harm: tuple[Harm, ...] | None = None
    holidays: str | None = None

    def __post_init__(self) -> None:
        if self.alpha is not None and self.false_alarm_every is not None:
            raise SettingsError("--alpha and --false-alarm-every are two rules for one decision. Give one of them.")
        if self.alpha is not None and not 0 < self.alpha < 1:
            raise SettingsError(f"--alpha is {self.alpha}. Give a probability between 0 and 1, such as 0.05.")
        if self.min_effect is not None and not 0 <= self.min_effect < 1:
            raise SettingsError(f"--min-effect is {self.min_effect}. Give a number from 0 to below 1, such as 0.03.")

    def over(self, kept: "Decision") -> "Decision":
        """These choices where they are made, and those of `kept` elsewhere."""
        rule = kept if self.alpha is None and self.false_alarm_every is None else self
        return Decision(
            rule.false_alarm_every,
            rule.alpha,
            kept.mute if self.mute is None else self.mute,
            kept.min_effect if self.min_effect is None else self.min_effect,
            kept.harm if self.harm is None else self.harm,
            self.holidays or kept.holidays,
        )


@dataclass(frozen=True)
class Runtime:
    """Where encoders run, and the user's model. None of it is kept in a reference.

    `model` is a torch module, the path of an ONNX file or an exported program, `package.module:name`, or a Hugging
    Face name or folder.
    """

    device: str = "auto"
    model: Any = None
    half: bool = False
    limits: Limits = Limits()
