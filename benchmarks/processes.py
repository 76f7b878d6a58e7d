"""The time and memory of a whole process."""

import os
import subprocess
import sys
from typing import NamedTuple

# A child inherits its parent's peak memory, so each process is started from a small one.
_MEASURE = """
import os, random, resource, subprocess, sys, time
cores = list(os.sched_getaffinity(0))
random.shuffle(cores)
os.sched_setaffinity(0, cores[: int(sys.argv[1])])
start = time.perf_counter()
for process in [subprocess.Popen(sys.argv[3:]) for _ in range(int(sys.argv[2]))]:
    if process.wait():
        sys.exit(process.returncode)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    cpu_seconds: float
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.cpu_seconds:.1f} CPU s, {self.seconds:.1f} s, {self.megabytes:.0f} MB"


def command(*arguments):
    return [sys.executable, "-m", "streamdrift", *arguments]


def checkout(folder):
    """The variables with which `command` runs the streamdrift of that folder."""
    folder = os.path.abspath(folder)
    return {"PYTHONPATH": os.pathsep.join([folder, os.path.join(folder, "connectors")]), "PYTHONSAFEPATH": "1"}


def measured(*arguments, cores=1, copies=1, **variables):
    """A whole process, start-up included, or several copies of it at once. `variables` go into its environment."""
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")} | variables
    launch = [sys.executable, "-c", _MEASURE, str(cores), str(copies), *map(str, arguments)]
    done = subprocess.run(launch, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    return Cost(*map(float, figures.split()), output)
