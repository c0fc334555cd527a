"""killed_sweep.py SUITE FOLDER KILLS: run a suite undisturbed, then under SIGKILL at random moments.

Each run is forked from this process, which has torch imported, so that the kills land on work and not on imports.
It prints the names of the results folders that were killed and finished.
"""

import os
import random
import signal
import sys
import time
import traceback
from itertools import count
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # a pool of threads does not survive a fork

import dabench


def train(results):
    assert dabench.run(suite, results=results, devices="cpu", tracking=False, foreground=True, checkpoint_every=0).ok


def was_killed(results, delay):
    if (child := os.fork()) == 0:
        try:
            train(results)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def finished(results):
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in results.glob("trials/*/result.json")}


suite, folder, kills = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
train(folder / "warm-up")
began = time.monotonic()
train(folder / "whole")
longest, moments = (time.monotonic() - began) / 4, random.Random(0)
for number in count():
    results, before = folder / f"killed-{number}", {}
    while kills and was_killed(results, moments.uniform(0, longest)):
        kills -= 1
        assert before.items() <= (before := finished(results)).items(), "a finished trial was lost or redone"
    train(results)
    assert before.items() <= finished(results).items()
    print(results.name, flush=True)
    if not kills:
        break
