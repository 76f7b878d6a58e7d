"""The domain classifier in a process of its own, where it does not share the interpreter's lock with the stream."""

import contextlib
import gc
import logging
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.domain_classifier import Scored, load_trees, score_out_of_fold
from streamdrift.diagnosis.features import Features

logger = logging.getLogger(__name__)

# The child finds its modules where this process does.
_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class ClassifierProcess:
    """Any thread may call it. Before `start`, and if the process fails, the work is done in this one."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._may_start = True
        self._starting, self._asking = threading.Lock(), threading.Lock()

    def start(self) -> None:
        """Does not wait for it. Most of the gain is in loading scikit-learn elsewhere, so it is skipped after that."""
        with self._starting, contextlib.suppress(OSError):
            wanted, self._may_start = self._may_start and "sklearn.ensemble" not in sys.modules, False
            # In a frozen application, sys.executable is the application.
            if wanted and os.name == "posix" and sys.executable and not getattr(sys, "frozen", False):
                self._process = _spawn()

    def score(
        self,
        features: Features,
        weights: NDArray[np.float64],
        references: int,
        rng: np.random.Generator,
        *,
        ordered: bool,
    ) -> Scored:
        """`score_out_of_fold`, which also leaves `rng` as that does."""
        with self._asking:
            if (process := self._process) and process.stdin and process.stdout:
                try:
                    pickle.dump((replace(features, kernels={}), weights, references, rng, ordered), process.stdin)
                    process.stdin.flush()
                    answer: tuple[Scored, dict[str, Any]] = pickle.load(process.stdout)
                    scored, rng.bit_generator.state = answer
                    return scored
                except Exception as error:
                    logger.debug("The classifier's process failed: %r", error)
                    self.close()
        return score_out_of_fold(features, weights, references, rng, ordered=ordered)

    def close(self) -> None:
        with self._starting:
            process, self._process, self._may_start = self._process, None, False
        if process:
            process.kill()
            # Leaving closes the pipes and waits.
            with contextlib.suppress(OSError), process:
                pass


def _spawn() -> "subprocess.Popen[bytes]":
    """Its `stdout` is a pipe for answers alone, since anything that Python loads as it starts may print."""
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb"), contextlib.ExitStack() as undo:
        answers = undo.enter_context(os.fdopen(reading, "rb"))
        # In a session of its own it gets no Ctrl-C. It ends with its input, however this process ends.
        process = subprocess.Popen(
            [sys.executable, "-c", _CHILD, str(writing), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[writing],
            start_new_session=True,
        )
        process.stdout = answers
        undo.pop_all()
    return process


def serve(descriptor: int) -> None:
    answers = os.fdopen(descriptor, "wb")
    gc.disable()
    load_trees()
    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        features, weights, references, rng, ordered = pickle.load(sys.stdin.buffer)
        scored = score_out_of_fold(features, weights, references, rng, ordered=ordered)
        pickle.dump((scored, rng.bit_generator.state), answers)
        answers.flush()
