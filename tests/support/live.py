"""Live monitors on threads of the test's own process, and orders that break for good, for tests of answers."""

import functools
import json
import queue

import streamdrift as library
from streamdrift.service.live import wiring
from streamdrift.service.live.supervisor import Supervisor
from streamdrift.service.store.database import Store
from streamdrift.settings.options import to_settings
from tests.support.commands import streamdrift, until
from tests.support.orders import lines, orders

FIT = {"time": "ts", "id": "order", "hop": "5m", "window": "5m,20m", "false_alarm_every": "3000d", "encoder": "none"}
# Amounts are tenfold from early in the first part on. In the last part, weights also double.
BROKEN = orders(12_000, 2500, faults=[(13_500, 10**9)])
LATER = orders(14_500, 3000, faults=[(0, 10**9)])
HEAVY = [each | {"weight": 2 * each["weight"]} for each in orders(17_500, 1000, faults=[(0, 10**9)])]


@functools.cache
def reference():
    return library.fit(orders(0, 12_000), **FIT, segment="country")


def append(path, records):
    with open(path, "a") as log:
        log.write(lines(records))


def decisions(events):
    """What must be equal between two runs: each answer, break and incident event once, whole."""
    found = {}
    for event in (each for each in events if each["event"].startswith(("answer", "break_", "incident_"))):
        assert found.setdefault(event["id"], event) == event, "one id stands for two different events"
    return list(found.values())


def standing(state, *options):
    return json.loads(streamdrift("answers", "--state", state, "--json", *options).out)["answers"]


class Live:
    """What `watch` runs for one monitor, without its server. Use it as a context manager."""

    def __init__(self, folder, source, name="default", state="state", **options):
        if not (path := folder / "orders.sdref").exists():
            reference().save(path)
        self.events, self._name, self._files = [], name, wiring.SharedFiles()
        settings = to_settings({"source": source, "reference": path, "name": name, **options})
        store = state and Store(str(folder / state), name)
        self._supervisor = Supervisor(queue.SimpleQueue().put)
        self._supervisor.start({name: wiring.watcher(settings, store, self._files, self._note, patient=False)})
        self.post = self._supervisor.posts[name]

    def __enter__(self):
        return self.until(lambda: self.post.status.ready)

    def __exit__(self, *_):
        assert not self._supervisor.stop(60)
        self._files.close()

    def _note(self, event):
        self.events.append(event.to_dict())

    @property
    def snapshot(self):
        return self.post.status.snapshot

    def answer(self, **fields):
        return self._supervisor.answer(self._name, fields)

    def until(self, condition):
        until(lambda: self.post.failure or condition(), 60)
        if self.post.failure:
            raise self.post.failure
        return self

    def reaches(self, rows):
        return self.until(lambda: self.snapshot.rows == rows)
