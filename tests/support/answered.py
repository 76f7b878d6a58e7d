"""A monitor with its history in this process, to be answered, drawn and served."""

import threading

from streamdrift import Monitor
from streamdrift.exporter import Status
from streamdrift.report import History, render_monitor


class Answered:
    """`events` are all that the monitor has given."""

    def __init__(self, reference, **options):
        self.reference, self.history, self.events = reference, History(reference), []
        self.monitor = Monitor(reference, on_look=self.history.look, **options)
        self._lock = threading.Lock()

    def _noted(self, step, given):
        with self._lock:
            events = step(given)
            for event in events:
                self.history.event(event)
            self.events += events
        return events

    def update(self, records):
        return self._noted(self.monitor.update, records)

    def answer(self, action, **fields):
        return self._noted(self.monitor.answer, {"action": action, **fields})

    def page(self, buttons=None):
        with self._lock:
            return render_monitor(self.reference, self.monitor.snapshot(), self.history, False, buttons=buttons)

    def status(self):
        return Status(self.monitor.snapshot(), sketch=self.history.sketch)
