"""What alerts say, as series. A label holds no value of a record, so words go into labels and numbers into samples."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from streamdrift.core.answers import Answer
from streamdrift.core.display import listed, printable, segment_name, shorten
from streamdrift.core.results import Break, Incident, Quality, Signal, Snapshot
from streamdrift.diagnosis.wording import about, moment, number, percent

# The columns of an incident that get a sentence, the others that a break's names, and the characters of a name or note.
_MOST_COLUMNS, _MOST_NAMED, _CHARACTERS = 10, 5, 100
_SUBJECTS = {"joint": "records", "model": "model outputs", "performance": "model performance"}
# A number as `diagnosis.wording` writes it, and not a part of a name such as "pm2.5".
_NUMBER = re.compile(r"(?<![\w.-])(-?(?:0|[1-9]\d{0,2}(?:,\d{3})*)(?:\.\d+)?(?:e[+-]\d+)?)(?!\w|[.,]\d)", re.ASCII)


class _Figures(str):
    """Words whose numbers come from records."""


_Text = list[str]


def pieces(snapshot: Snapshot) -> Iterator[tuple[tuple[str, ...], float]]:
    """The labels and values of `streamdrift_sentence`."""
    segmented = {each.column for each in snapshot.segments}
    texts: dict[tuple[str, str, str], _Text] = {}
    for found in snapshot.breaks:
        texts |= {(found.id, found.column or "", form): text for form, text in _of_break(found, segmented).items()}
    if incident := snapshot.incident:
        for signal in _leading(incident, snapshot):
            texts["", signal.column or "", "long"] = _sentence(signal, incident) + _slice(signal.slice, segmented)
        texts["", "", "overall"] = [
            f"The incident began at about {_onset(incident)}.",
            *_mark(incident.mark),
            *(part for each in snapshot.quality for part in _quality(each)),
        ]
    for key, text in texts.items():
        for part, (value, words) in enumerate(_split(text)):
            yield (snapshot.monitor, *key, f"{part:02}", words), value


def _of_break(found: Break, segmented: Collection[str]) -> dict[str, _Text]:
    """It is told by the signal that names it, unless only another of that column has a figure."""
    named = Signal(found.column, found.kind)
    subjects = {_subject(each): None for each in found.signals if each.column or each.kind != "joint"}
    alike = [each for each in found.signals if _subject(each) == _subject(named)]
    signal = min([*alike, named], key=lambda each: (not _measured(each), each.kind != found.kind))
    figures, own = dict(signal.figures or {}), f"in {segment_name(found.segment)}"
    if figures and found.segment:
        figures.setdefault("among", "in the whole stream")
    text = _sentence(replace(signal, figures=figures), found)
    text += _slice(next((each.slice for each in found.signals if each.slice), None), segmented)
    if others := [each for each in subjects if each != _subject(named)]:
        text.append(f" Also changed: {listed(others, _MOST_NAMED)}.")
    text += _mark(found.mark)
    if not figures:
        return {"long": text}
    gist = figures["seen"] if _measured(signal) else figures.get("cause", figures["seen"])
    among = figures.get("among", own)
    return {"long": text, "short": [_Figures(gist), f" {among}" * (among != own), *_usual(figures)]}


def _measured(signal: Signal) -> bool:
    """A share of new levels needs no usual one."""
    return bool(signal.figures and ("usual" in signal.figures or signal.kind == "unseen"))


def _leading(incident: Incident, snapshot: Snapshot) -> list[Signal]:
    """The first signal of each column, for those that the alert would name: the largest effects at present."""
    effects: dict[str | None, float] = {}
    latest = {each.name: each.effect for each in snapshot.signals}
    for each in incident.signals:
        effects[each.column] = max(effects.get(each.column, 0), latest.get(each.name) or each.effect or 0)
    columns = sorted(effects, key=effects.__getitem__, reverse=True)[:_MOST_COLUMNS]
    told = sorted(incident.signals, key=lambda each: each.figures is None)
    return [next(each for each in told if each.column == column) for column in columns]


def _sentence(signal: Signal, within: Break | Incident) -> _Text:
    if not (figures := signal.figures):
        # It joined under an earlier version or among very many, or is the model's performance.
        since = f" since about {_onset(within)}" if isinstance(within, Break) else ""
        return [f"{_subject(signal)}: changed{f' ({signal.kind})' * bool(signal.column)}{since}."]
    subject = " ".join(filter(None, (_subject(signal), figures.get("among"))))
    cause = [_Figures(figures["cause"]), "; "] if "cause" in figures else []
    return [f"{subject}: ", *cause, _Figures(figures["seen"]), f" {figures['period']}", *_usual(figures), "."]


def _usual(figures: Mapping[str, str]) -> _Text:
    return [", against ", _Figures(figures["usual"])] if "usual" in figures else []


def _subject(signal: Signal) -> str:
    return shorten(signal.column or _SUBJECTS.get(signal.kind, signal.kind), _CHARACTERS)


def _onset(opened: Break | Incident) -> str:
    return moment(opened.since_time, opened.since_row, "UTC")


def _slice(found: Mapping[str, Any] | None, segmented: Collection[str]) -> _Text:
    if not found:
        return []
    levels = (
        segment_name({column: level}) if column in segmented else f"one value of {shorten(column, _CHARACTERS)}"
        for column, level in found["levels"].items()
    )
    lead, whose = " About ", ""
    for column, value in found.get("segment", {}).items():
        segment = f"the rare or missing values of {column}" if value is None else segment_name({column: value})
        lead, whose = f" Within {segment}, about ", "its "
    affected, traffic = _Figures(f"{found['affected']:.0%}"), _Figures(about(percent(found["traffic"])))
    return [
        lead,
        affected,
        f" of the affected records have {' and '.join(levels)}, which is ",
        traffic,
        f" of {whose}traffic.",
    ]


def _mark(mark: Answer | None) -> _Text:
    if mark is None or mark.since is None:
        return []
    when = (
        moment(None, mark.since, "UTC")
        if isinstance(mark.since, int)
        else moment(mark.since.replace(second=0, microsecond=0), 0, "UTC")
    )
    note = f' "{shorten(mark.note, _CHARACTERS)}"' if mark.note else ""
    return [f" It follows the deploy{note} of {when}."]


def _quality(quality: Quality) -> _Text:
    """Of a metric that harm is judged by. The periods move at every look, and so would make new series."""
    known = {"{} when last measured": quality.measured, "an estimated {} for the latest records": quality.estimate}
    seen = [words.format(number(figure.value)) for words, figure in known.items() if figure]
    if not seen or quality.limit is None or quality.reference is None:
        return []
    against = f"against {number(quality.reference)} usually and a limit of {number(quality.limit)}"
    return [f" The model's {quality.metric} is ", _Figures(f"{' and '.join(seen)}, {against}.")]


def _split(text: _Text) -> list[tuple[float, str]]:
    """Each number with the words after it. The first words have no number before them, and take a 0."""
    numbers, words = [0.0], [""]
    for part in text:
        first, *rest = _NUMBER.split(part) if isinstance(part, _Figures) else (part,)
        words[-1] += first
        numbers += [float(each.replace(",", "")) for each in rest[::2]]
        words += rest[1::2]
    return list(zip(numbers, map(printable, words), strict=True))
