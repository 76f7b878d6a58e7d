"""Several monitors in one process, each on a thread of its own, so that one that fails leaves the others running."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

from streamdrift.core.errors import InputError, StreamdriftError
from streamdrift.core.ports import Health
from streamdrift.core.results import Event, Snapshot
from streamdrift.exporter import Status
from streamdrift.service.live.desk import not_running
from streamdrift.service.live.watcher import Watcher

logger = logging.getLogger(__name__)


class Post:
    """A thread that builds a watcher and runs it. `on_end` is called on that thread, after `failure` is set."""

    def __init__(
        self, name: str, build: AbstractContextManager[Watcher], on_end: Callable[["Post"], None], resuming: bool
    ) -> None:
        self.name = name
        self._resuming = resuming
        self.watcher: Watcher | None = None
        self.failure: Exception | None = None
        self.ended = False
        self.stop = threading.Event()
        self.thread = threading.Thread(target=self._run, args=(build, on_end), name=f"monitor-{name}", daemon=True)

    @property
    def status(self) -> Status:
        status = self.watcher.status if self.watcher else Status(Snapshot(self.name), Health(False, {}), ready=False)
        failed = self.failure is not None
        return dataclasses.replace(status, failed=failed, restoring=self._resuming and not status.ready and not failed)

    def _run(self, build: AbstractContextManager[Watcher], on_end: Callable[["Post"], None]) -> None:
        try:
            with build as self.watcher:
                self.watcher.run(self.stop)
        except Exception as error:
            self.failure = error
        except SystemExit as error:
            self.failure = InputError(f"A model or encoder called sys.exit({error.code!r}). Have it raise instead.")
        self.ended = True
        on_end(self)


class Supervisor:
    def __init__(self, on_end: Callable[[Post], None]) -> None:
        # Replaced and never changed, because the server's threads read it.
        self.posts: dict[str, Post] = {}
        self._on_end = on_end
        self._starting, self._stopped = threading.Lock(), False

    def start(self, builds: Mapping[str, AbstractContextManager[Watcher]], resuming: Collection[str] = ()) -> None:
        """`resuming` names the monitors that have a state to restore. After `stop`, none is started."""
        posts = {name: Post(name, build, self._on_end, name in resuming) for name, build in builds.items()}
        with self._starting:
            if not self._stopped:
                self.posts = self.posts | posts
                for post in posts.values():
                    post.thread.start()

    def retire(self, name: str) -> None:
        """Stop a monitor, wait for it, and drop its metrics."""
        post = self.posts[name]
        post.stop.set()
        post.thread.join()
        self.posts = {key: each for key, each in self.posts.items() if key != name}

    def statuses(self) -> list[Status]:
        return [post.status for post in self.posts.values()]

    def page(self, name: str, *, buttons: bool = False) -> str | None:
        post = self.posts.get(name)
        return post.watcher.engine.page(post.status.troubles, buttons=buttons) if post and post.watcher else None

    def answer(self, name: str, fields: Mapping[str, Any]) -> list[Event]:
        """As `Desk.answer`."""
        post = self.posts.get(name)
        if post is None or post.watcher is None or post.ended:
            raise not_running(name)
        return post.watcher.desk.answer(fields)

    def stop(self, timeout_seconds: float) -> list[Post]:
        """Ask all to save and stop. Returns those that did not in time; their last checkpoints stand."""
        deadline = time.monotonic() + timeout_seconds
        with self._starting:
            self._stopped = True
        for post in self.posts.values():
            post.stop.set()
        for post in self.posts.values():
            post.thread.join(max(deadline - time.monotonic(), 0))
        return [post for post in self.posts.values() if not post.ended]


def log_failure(post: Post) -> None:
    unexpected = None if isinstance(post.failure, StreamdriftError) else post.failure
    logger.error(f"{post.name}: this monitor has stopped. {post.failure}", exc_info=unexpected)
