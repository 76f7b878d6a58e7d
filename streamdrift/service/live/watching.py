"""What `watch` does: run monitors, serve their metrics, and answer signals."""

import contextlib
import logging
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from streamdrift.core.errors import StreamdriftError
from streamdrift.core.results import Event
from streamdrift.exporter import Server
from streamdrift.service.live import wiring
from streamdrift.service.live.supervisor import Post, Supervisor, log_failure
from streamdrift.service.live.watcher import Watcher
from streamdrift.service.store.database import Store, monitors_in
from streamdrift.settings.options import Settings
from streamdrift.settings.table import DECIDING, names

logger = logging.getLogger(__name__)

_STOP_SECONDS = 4.0
_SIGNAL_SECONDS = 0.1
# A scrape needs the interpreter a dozen times, and by default waits 5 ms for each while a monitor is busy.
_SWITCH_SECONDS = 0.001
_RELOADABLE = {*names(DECIDING), "reference", "explain_every", "show_records", "model", "device", "half"}


class Watch:
    """`configure` gives each monitor's settings as they are now, and `show` a printer of events for a monitor.

    `inbox` receives the process's signals; the caller has set that up before the slow imports.
    """

    def __init__(
        self,
        monitors: Mapping[str, Settings],
        configure: Callable[[], Mapping[str, Settings]],
        show: Callable[[str], Callable[[Event], None]],
        inbox: "queue.SimpleQueue[object]",
    ) -> None:
        self._monitors = dict(monitors)
        self._process = next(iter(monitors.values())).run
        self._configure = configure
        self._show = show
        self._inbox = inbox
        self._supervisor = Supervisor(inbox.put)
        self._files = wiring.SharedFiles()
        self._reloading = threading.Lock()

    def run(self) -> int:
        """Until every monitor has ended, or a signal says to stop. Returns the exit status."""
        sys.setswitchinterval(_SWITCH_SECONDS)
        # A second process is told that the state is taken, which matters more than that the port is.
        stores = {name: self._store(name) for name in self._monitors}
        with contextlib.closing(
            Server(
                self._process.listen,
                self._supervisor.statuses,
                partial(self._supervisor.page, buttons=self._process.token is not None),
                answer=self._supervisor.answer,
                token=self._process.token,
                external_url=self._process.external_url,
            )
        ) as server:
            host = self._process.listen.rpartition(":")[0] or "0.0.0.0"
            logger.info(f"Serving metrics and the status page at http://{host}:{server.port}/")
            self._start(self._monitors, stores)
            failures = self._wait()
        for failure in failures:
            if len(self._supervisor.posts) == 1:
                raise failure
        return max((getattr(failure, "exit_status", 3) for failure in failures), default=0)

    def _wait(self) -> list[Exception]:
        """The failures that the exit status should show."""
        ended: set[Post] = set()
        while True:
            message = self._next_message()
            if message == signal.SIGHUP:
                threading.Thread(target=self._reload, name="reload", daemon=True).start()
            elif not isinstance(message, Post):
                return self._stop(ended)
            else:
                posts = self._supervisor.posts.values()
                # The failure of a lone monitor is raised at the end, and not logged as well.
                if message.failure and list(posts) != [message]:
                    log_failure(message)
                ended = {message, *ended.intersection(posts)}
                if ended.issuperset(posts):
                    # A reload may be starting another just now.
                    return [post.failure for post in posts if post.failure] + self._stop(ended)

    def _next_message(self) -> object:
        # The system may hand a signal to any thread, such as one that starts for a scrape. That does not wake the main
        # thread, and only the main thread runs Python's handlers.
        while True:
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=_SIGNAL_SECONDS)

    def _stop(self, heard_of: set[Post]) -> list[Exception]:
        """The failures of the monitors whose end was not yet `heard_of`."""
        late = self._supervisor.stop(_STOP_SECONDS)
        for post in late:
            logger.warning(f"{post.name}: stopped while busy. With --state, it goes on from its last checkpoint.")
        failed = [post for post in self._supervisor.posts.values() if post.failure and post not in heard_of]
        for post in failed if len(self._supervisor.posts) > 1 else ():
            log_failure(post)
        if not late:
            self._files.close()
        return [post.failure for post in failed if post.failure]

    def _start(self, monitors: Mapping[str, Settings], stores: Mapping[str, Store | None]) -> None:
        state = self._process.state
        builds = {name: self._watcher(settings, stores.get(name)) for name, settings in monitors.items()}
        self._supervisor.start(builds, resuming=monitors_in(state) if state else ())

    def _store(self, name: str) -> Store | None:
        return Store(self._process.state, name) if self._process.state else None

    @contextlib.contextmanager
    def _watcher(self, settings: Settings, store: Store | None) -> Iterator[Watcher]:
        name, patient = settings.run.name, len(self._monitors) > 1
        with wiring.watcher(
            settings, store or self._store(name), self._files, self._show(name), patient=patient
        ) as built:
            reference = built.engine.plan.reference
            doing = f"with reference {reference.id}" if reference else f"to learn {settings.run.learn} first"
            logger.info(f"{name}: watching {settings.run.source} {doing}.")
            del reference
            yield built

    def _reload(self) -> None:
        with self._reloading:
            try:
                wanted = self._configure()
            except StreamdriftError as error:
                for line in str(error).splitlines():
                    logger.error(line)
                logger.error("Nothing was reloaded, and the monitors run as before.")
                return
            before, self._monitors = self._monitors, dict(wanted)
            working = {name: post for name, post in self._supervisor.posts.items() if not post.failure}
            self._start({name: settings for name, settings in wanted.items() if name not in working}, {})
            for name, post in working.items():
                if name in wanted and not post.ended:
                    self._replan(post, before[name], wanted[name])
            for name in set(self._supervisor.posts) - set(wanted):
                self._supervisor.retire(name)
                logger.info(f"{name}: stopped, since the configuration no longer has it.")

    def _replan(self, post: Post, before: Settings, settings: Settings) -> None:
        if fixed := sorted(_differences(before, settings) - _RELOADABLE):
            logger.warning(f"{post.name}: a change of {', '.join(fixed)} takes effect at the next restart.")
        try:
            plan = wiring.plan(settings)
        except Exception as error:
            unexpected = None if isinstance(error, StreamdriftError) else error
            logger.error(f"{post.name}: not reloaded, and running as before. {error}", exc_info=unexpected)
            return
        # A monitor that is still starting may have read the older reference.
        while post.watcher is None and not post.ended:
            post.thread.join(0.1)
        if post.watcher:
            post.watcher.reload(plan)


def _differences(before: Settings, after: Settings) -> set[str]:
    groups = ("read", "fit", "decision", "runtime", "run")
    pairs = [(vars(getattr(before, group)), vars(getattr(after, group))) for group in groups]
    return {name for old, new in pairs for name in old if old[name] != new[name]}
