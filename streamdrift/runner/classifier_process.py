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

from streamdrift.explain.domain_classifier import Scored, load_trees, score_out_of_fold
from streamdrift.explain.features import Features

logger = logging.getLogger(__name__)

# The child finds its modules where this process does.
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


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
            if wanted:
                # In a session of its own it gets no Ctrl-C. It ends with its input, however this process ends.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _CHILD, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )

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
                except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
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


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.disable()
    load_trees()
    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        features, weights, references, rng, ordered = pickle.load(sys.stdin.buffer)
        scored = score_out_of_fold(features, weights, references, rng, ordered=ordered)
        pickle.dump((scored, rng.bit_generator.state), answers)
        answers.flush()
