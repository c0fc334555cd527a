"""Keeping every device busy until each trial has a result."""

import queue
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from dabench.execution.devices import Device
from dabench.execution.orders import Policy
from dabench.execution.processes import Events, WorkerProcess
from dabench.execution.runtimes import OrderMaker, in_running_order, shape
from dabench.jobs import Job
from dabench.records.schema import Result

ATTEMPTS = 3
CLAIM_POLL_SECONDS = 1.0


class Observer(Protocol):
    def advanced(self, job: Job, step: int) -> None: ...

    def finished(self, job: Job, result: Result) -> None: ...


@dataclass
class _Ticket:
    job: Job
    shape: str
    share: float = 0
    crashes: int = 0
    alone: bool = False
    graph: bool = True
    not_before: float = 0


class Scheduler:
    def __init__(self, jobs: Sequence[Job], devices: Sequence[Device], policy: Policy, observer: Observer) -> None:
        self.devices, self.policy, self.observer = devices, policy, observer
        self.make_order = OrderMaker(jobs, policy, len(devices))
        self.waiting = [_Ticket(job, shape(job)) for job in in_running_order(jobs)]
        self.running: dict[WorkerProcess, _Ticket] = {}
        self.idle: list[WorkerProcess] = []
        self.peak_memory: dict[str, int] = {}
        self.events: Events = queue.SimpleQueue()

    def run(self) -> None:
        try:
            while self.waiting or self.running:
                while any([self._start_one(device) for device in self.devices]):  # noqa: C419
                    pass
                try:
                    self._handle(*self.events.get(timeout=CLAIM_POLL_SECONDS))
                except queue.Empty:
                    continue
        finally:
            for worker in (*self.running, *self.idle):
                worker.kill()

    def _start_one(self, device: Device) -> bool:
        ticket = next((ticket for ticket in self.waiting if ticket.not_before <= time.monotonic()), None)
        if ticket is None:
            return False
        share = 1 if ticket.alone else device.share(ticket.job, self.peak_memory.get(ticket.shape))
        if share + sum(other.share for worker, other in self.running.items() if worker.device is device) > 1.001:
            return False
        spare = [worker for worker in self.idle if worker.device is device]
        worker = spare.pop() if spare else WorkerProcess(device, self.events)
        for other in spare if ticket.alone else ():
            other.kill()
        self.idle = [other for other in self.idle if other is not worker]
        self.waiting = [other for other in self.waiting if other is not ticket]
        ticket.share = share
        self.running[worker] = ticket
        worker.give(self.make_order(ticket.job, device, ticket.graph))
        return True

    def _handle(self, worker: WorkerProcess, event: str, detail: Any) -> None:
        if worker not in self.running:
            self.idle = [other for other in self.idle if other is not worker]
            return
        if event == "tick":
            self.observer.advanced(self.running[worker].job, detail)
            return
        ticket = self.running.pop(worker)
        if event == "exited":
            ticket.crashes += 1
            self._retry(ticket, ticket.crashes < ATTEMPTS, f"its worker died {ATTEMPTS} times (status {detail})")
        elif detail == "claimed":
            self.idle.append(worker)
            ticket.not_before = time.monotonic() + CLAIM_POLL_SECONDS
            self.waiting.append(ticket)
        elif detail == "recorded":
            self._finish(worker, ticket)
        else:
            worker.kill()
            was_alone, ticket.alone = ticket.alone, ticket.alone or detail == "out-of-memory"
            ticket.graph &= detail != "capture-failed"
            hopeless = was_alone and detail == "out-of-memory"
            self._retry(ticket, not hopeless, "out of memory with the device to itself: lower batch_size")

    def _finish(self, worker: WorkerProcess, ticket: _Ticket) -> None:
        result = self.policy.folder(ticket.job).result()
        if result is None:  # another run is retrying it already
            self.waiting.append(ticket)
        else:
            self.peak_memory[ticket.shape] = max(result.peak_memory, self.peak_memory.get(ticket.shape, 0))
            self.observer.finished(ticket.job, result)
        if result and result.status == "failed" and worker.device.gpu is not None:
            worker.kill()  # a CUDA error spoils the process for every later trial
        else:
            self.idle.append(worker)

    def _retry(self, ticket: _Ticket, allowed: bool, reason: str) -> None:
        if allowed:
            self.waiting.insert(0, ticket)
            return
        result = Result(status="failed", reason=reason)
        self.policy.folder(ticket.job).write_result(result)
        self.observer.finished(ticket.job, result)
