"""The real command line: in this process for commands that end, and as a process of its own for `watch`."""

import contextlib
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

COMMAND = (sys.executable, "-m", "streamdrift")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Done:
    status: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


def streamdrift(*arguments, status=0):
    """Run a command, and check its exit status and that it shows no traceback."""
    from streamdrift.cli import run

    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = run(list(map(str, arguments)))
    done = Done(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert "Traceback" not in done.err, done.err
    assert done.status == status, done.err
    return done


def until(condition, seconds=90, explain=lambda: ""):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s\n{explain()}"
        time.sleep(0.05)
    return value


def read_events(path):
    """Every whole line of an event file. A process that is killed may leave part of one."""
    events = []
    for line in Path(path).read_text().splitlines() if Path(path).exists() else ():
        with contextlib.suppress(json.JSONDecodeError):
            events.append(json.loads(line))
    return events


class Watch:
    """`streamdrift watch` on a free port of the loopback interface. Use it as a context manager."""

    def __init__(self, *arguments, environment=None, **options):
        self._folder = tempfile.TemporaryDirectory(prefix="streamdrift-watch-")
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        command = [*COMMAND, "watch", "--listen", "127.0.0.1:0", *map(str, arguments)]
        with self._out.open("w") as out, self._err.open("w") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **options}
            self.process = subprocess.Popen(command, env={**os.environ, **(environment or {})}, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text()

    @property
    def url(self):
        return self.until(lambda: re.search(r"http://127\.0\.0\.1:\d+", self.log))[0]

    def get(self, path):
        """The status and the text of an answer."""
        try:
            with _DIRECT.open(self.url + path, timeout=30) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError as error:
            raise AssertionError(f"{path} did not answer ({error}):\n{self.log}") from None

    def metric(self, name, **labels):
        """The sum of the matching series of `streamdrift_NAME`, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"streamdrift_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def until(self, condition, seconds=90):
        def alive_and():
            ended, value = self.process.poll() is not None, condition()
            assert value or not ended, self.log
            return value

        return until(alive_and, seconds, lambda: self.log)

    def reaches(self, name, value, **labels):
        self.until(lambda: self.metric(name, **labels) == value)

    def logs(self, text, times=1):
        self.until(lambda: self.log.count(text) >= times)

    def ready(self):
        self.until(lambda: self.get("/readyz")[0] == 200)
        return self

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def wait(self, status=0):
        assert self.process.wait(90) == status, self.log
        assert "Traceback" not in self.log, self.log
        return self

    def stop(self, status=0):
        self.process.terminate()
        return self.wait(status)

    def kill(self):
        self.process.kill()
        self.process.wait()
