"""Running a log through a monitor while it is given answers."""

import json
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import pandas as pd
import pytest

import streamdrift
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.diagnosis.breaks.story import Story
from streamdrift.monitor import breaker
from streamdrift.monitor.describer import Describer
from streamdrift.packing import pack, unpack
from tests.support.shop import DAY, MONDAY, REFERENCE_DAYS, shop


@contextmanager
def tersely():
    """Without causes, slices and the sentences of drift. They take most of the time, and decide no page."""
    with (
        patch.multiple(Describer, describe=lambda _, signals, *__: signals, _placed=lambda _, signals, __: signals),
        patch.object(Story, "cause", lambda *_: None),
        patch.object(breaker, "place_break", lambda *_: None),
    ):
        yield


@cache
def shop_reference(**options):
    return streamdrift.fit(shop(0, REFERENCE_DAYS), **{"time": "ts", "hop": "1h", **options})


@cache
def shop_days(days=5):
    return shop(REFERENCE_DAYS, REFERENCE_DAYS + days)


def day(number):
    return MONDAY + number * DAY


def new_monitor(reference=None, **options):
    return streamdrift.Monitor(reference or shop_reference(), executor=NoExplanations(), **options)


def answered(log, *steps, reference=None, restart=False, **options):
    """Each step is a day, and the answer that is given when the records have reached it, or a function that makes it.

    With `restart`, a new monitor takes over from the saved state after each answer, and again a little later.
    """
    monitor, events, done = new_monitor(reference, **options), [], 0

    def read_until(moment):
        nonlocal done
        start, done = done, max(int(log.ts.searchsorted(moment)), done)
        events.extend(monitor.update(log[start:done]) if done > start else [])

    def start_again():
        nonlocal monitor
        state, monitor = unpack(pack(monitor.state())), new_monitor(reference, **options)
        assert monitor.restore(state) == []

    for at, (number, answer) in enumerate(steps):
        read_until(day(number))
        events.extend(monitor.answer(answer(monitor) if callable(answer) else answer))
        if restart:
            start_again()
            read_until(min([day(number) + pd.Timedelta(hours=7), *(day(each) for each, _ in steps[at + 1 :])]))
            start_again()
    read_until(day(10_000))
    return events + monitor.finish()


def rerun(log, events, reference=None, **options):
    """With the answers of an earlier run, as its event log holds them."""
    monitor = new_monitor(reference, **options)
    early = [each for event in events if event.event == "answer" for each in monitor.answer(event.to_dict())]
    return early + monitor.update(log) + monitor.finish()


def told(events):
    """Without what batches may change: the place of notices, and the rounding of figures."""
    lines = [json.dumps(event.to_dict()) for event in events if event.event != "notice"]
    return [json.loads(line, parse_float=lambda text: pytest.approx(float(text), rel=1e-3)) for line in lines]


def last_answer(monitor):
    return {"action": "undo", "target": monitor.snapshot().answers[-1].id}


def the_incident(monitor):
    return {"action": "accept", "target": monitor.snapshot().incident.id}
