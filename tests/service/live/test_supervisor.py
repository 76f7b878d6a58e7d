import contextlib
import queue
import sys

from streamdrift.core.errors import InputError
from streamdrift.service.live.supervisor import Supervisor


@contextlib.contextmanager
def exiting():
    yield sys.exit("MODEL_PATH is not set")


def test_a_model_that_exits_fails_its_monitor_aloud():
    ended = queue.SimpleQueue()
    Supervisor(ended.put).start({"orders": exiting()})
    post = ended.get(timeout=60)
    assert post.status.failed
    assert isinstance(post.failure, InputError)
    assert "MODEL_PATH is not set" in str(post.failure)


def test_a_reload_that_comes_after_the_stop_starts_nothing():
    supervisor = Supervisor(lambda post: None)
    supervisor.stop(1)
    supervisor.start({"orders": exiting()})
    assert supervisor.posts == {}
