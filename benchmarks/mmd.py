"""Exact MMD on one core: its time beside alibi-detect's, and its memory on large samples.

Each measurement is a process of its own that runs this file, so the peer's environment needs nothing of streamdrift.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

COLUMNS = 32
PERMUTATIONS = 1000

_RESULTS = Path(__file__).parent / "results" / "mmd"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def measure(tool, rows, columns, repeats):
    """CPU seconds of one test without imports, and the peak memory of the whole process."""
    first, second = np.random.default_rng(0).standard_normal((2, rows, columns), np.float32)
    second += np.float32(0.025)
    if tool == "streamdrift":
        from streamdrift.twosample.mmd import mmd_test

        def test():
            return mmd_test(first, second, permutations=PERMUTATIONS).pvalue
    else:
        import torch

        # alibi-detect 0.13 decorates its distance with this, which recent torch lacks. The permutations do not use it.
        vars(torch.jit).setdefault("script", lambda function: function)
        from alibi_detect.cd import MMDDrift

        def test():
            detector = MMDDrift(first, backend="pytorch", device="cpu", n_permutations=PERMUTATIONS)
            return detector.predict(second)["data"]["p_val"]

    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        pvalue = test()
        seconds.append(time.process_time() - start)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": statistics.median(seconds), "megabytes": peak_bytes / 1e6, "pvalue": float(pvalue)}


def measured(python, *arguments):
    """From an earlier run, if there was one."""
    path = _RESULTS / f"{'-'.join(map(str, arguments))}.json"
    if not path.exists():
        # -P keeps this folder off the path, where its kafka.py and the like would hide real packages.
        command = [python, "-P", __file__, "--measure", json.dumps(arguments)]
        output = subprocess.run(command, env=os.environ | _ONE_THREAD, stdout=subprocess.PIPE, text=True, check=True)
        _RESULTS.mkdir(parents=True, exist_ok=True)
        path.write_text(output.stdout.splitlines()[-1])
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mmd", description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON", help="the Python of an environment with alibi-detect[torch]")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure)))
        return
    runs = [(sys.executable, "streamdrift", 2000, COLUMNS, 5)]
    runs += [(options.peer, "alibi-detect", 2000, COLUMNS, 1)] if options.peer else []
    runs += [(sys.executable, "streamdrift", 20_000, columns, 1) for columns in (COLUMNS, 384)]
    print("| Tool | Rows a side | Columns | CPU seconds | Peak MB | p |\n|---|---|---|---|---|---|")
    for python, tool, count, columns, repeats in runs:
        found = measured(python, tool, count, columns, repeats)
        figures = f"{found['seconds']:.3g} | {found['megabytes']:,.0f} | {found['pvalue']:.3f}"
        print(f"| {tool} | {count:,} | {columns} | {figures} |", flush=True)
    if options.peer:
        ours, theirs = (measured(*each)["seconds"] for each in runs[:2])
        print(f"\nstreamdrift is {theirs / ours:.0f} times as fast as alibi-detect.")


if __name__ == "__main__":
    main()
