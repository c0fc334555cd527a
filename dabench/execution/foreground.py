"""Training in this process, one trial after another."""

import pdb
import time
import traceback
from collections import deque
from collections.abc import Sequence
from functools import partial

import torch

from dabench.execution.devices import Device
from dabench.execution.faults import OUT_OF_MEMORY, DiskFull, log_note, record_failure
from dabench.execution.orders import Policy
from dabench.execution.runtimes import OrderMaker
from dabench.execution.scheduler import POLL_SECONDS
from dabench.execution.signals import StopRequest
from dabench.execution.trial_run import run_trial
from dabench.execution.watching import Observer
from dabench.jobs import Job


def train_here(
    jobs: Sequence[Job], device: Device, policy: Policy, observer: Observer, stop: StopRequest, debug: bool = False
) -> None:
    """With `debug`, the first exception opens the debugger, and the trials after it are left for the next run."""
    make_order, waiting = OrderMaker(jobs, policy), deque((job, True) for job in jobs)
    debugged = False

    def on_error(job: Job, error: BaseException) -> None:
        nonlocal debugged
        traceback.print_exception(error)
        log_note(job, policy, "".join(traceback.format_exception(error)))
        if debug:
            debugged = True
            pdb.post_mortem(error.__traceback__)

    if device.gpu is not None:
        torch.cuda.set_device(device.number)
    while waiting and not stop() and not debugged:
        job, graph = waiting.popleft()
        order = make_order(job, device, graph and not debug)
        ending = run_trial(order, partial(observer.advanced, job), stop, partial(on_error, job))
        if ending == "disk-full":
            raise DiskFull(policy)
        if ending == "out-of-memory":
            record_failure(job, policy, OUT_OF_MEMORY)
        if result := policy.settled_result(job):
            observer.finished(job, result)
        elif ending != "stopped":
            waiting.append((job, graph and ending != "capture-failed"))
            time.sleep(POLL_SECONDS / len(waiting))
