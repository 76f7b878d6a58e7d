"""`streamdrift watch`."""

import dataclasses
import queue
import signal

from streamdrift.cli.command import Command, Request
from streamdrift.cli.monitors import checked_monitors
from streamdrift.cli.narrator import Narrator
from streamdrift.cli.terminal import stamp_logs
from streamdrift.core.errors import SettingsError
from streamdrift.settings.table import DECIDING, ENCODING, FITTING, READING, WINDOWING, names


def run(request: Request) -> int:
    """Follow a topic or a growing file, and serve metrics.

    SOURCE is a file, a folder, a glob, - for standard input, or kafka://HOST:PORT/TOPIC. SIGTERM saves and stops.
    SIGHUP reads the reference and the configuration again. For example:

    \b
      streamdrift watch kafka://localhost:9092/orders --reference orders.sdref --state state/
      streamdrift watch --config monitors.yaml
    """
    if len(request.arguments) > 1:
        raise SettingsError("watch takes one source. Put a glob in quotes, or list several monitors in --config FILE.")
    if request.arguments:
        request = dataclasses.replace(request, flags={**request.flags, "source": request.arguments[0]})
    # A simple queue is the one thing that a signal handler can safely use.
    inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: inbox.put(received))
    stamp_logs()
    monitors = checked_monitors(request)
    from streamdrift.service.live.watching import Watch

    quiet = any("-" in (each.run.events, each.run.dead_letters) for each in monitors.values())
    watch = Watch(monitors, lambda: checked_monitors(request), lambda name: Narrator(f"{name}: ", quiet=quiet), inbox)
    return watch.run()


COMMAND = Command(
    "watch",
    run,
    "SOURCE --reference FILE",
    {
        "Running": (
            *("reference", "learn", "name", "listen", "external_url", "token", "state", "start", "events"),
            *("dead_letters", "labels", "answers", "explain_every", "idle_after", "show_records", *names(ENCODING)),
        ),
        "Deciding": names(DECIDING),
        "Reading": names(READING),
        "Fitting, with --learn or when --reference is raw data": names(FITTING, WINDOWING),
    },
)
