"""Keeping every device busy until each trial has a result."""

import queue
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dabench.execution.devices import Device
from dabench.execution.faults import OUT_OF_MEMORY, DiskFull, log_note, record_failure
from dabench.execution.orders import Ending, Policy
from dabench.execution.processes import Events, WorkerProcess
from dabench.execution.runtimes import OrderMaker, in_running_order, missing_features, shape
from dabench.execution.signals import StopRequest
from dabench.execution.watching import Observer
from dabench.jobs import Job
from dabench.records.claims import is_claimed

ATTEMPTS = 3
POLL_SECONDS = 0.5
START_SECONDS = 120
"""Allowed on top of `hang_seconds` before a trial's first sign of life: a new worker has torch to import."""
KILLED = -9


@dataclass(eq=False)
class _Ticket:
    job: Job
    shape: str
    share: float = 0
    crashes: int = 0
    alone: bool = False
    graph: bool = True
    silence: float = 0


class Scheduler:
    def __init__(
        self,
        jobs: Sequence[Job],
        devices: Sequence[Device],
        policy: Policy,
        observer: Observer,
        stop: StopRequest,
        spawn: Callable[[Device, Events], WorkerProcess] = WorkerProcess,
    ) -> None:
        self.devices, self.policy, self.observer, self.stop, self.spawn = devices, policy, observer, stop, spawn
        self.make_order = OrderMaker(jobs, policy, len(devices))
        self.waiting = deque(_Ticket(job, shape(job)) for job in in_running_order(jobs))
        self.elsewhere: list[_Ticket] = []
        """Claimed by another run, which may yet die."""
        self.running: dict[WorkerProcess, _Ticket] = {}
        self.idle: list[WorkerProcess] = []
        self.peak_memory: dict[str, int] = {}
        self.events: Events = queue.SimpleQueue()

    def run(self) -> None:
        """Return when every trial has a result, or after a request to stop, leaving no worker behind."""
        try:
            polled = time.monotonic()
            while (self.waiting or self.running or self.elsewhere) and not self.stop():
                while any([self._start_one(device) for device in self.devices]):  # noqa: C419
                    pass
                if self.running or self.elsewhere:
                    self._handle_next_event()
                if (elapsed := time.monotonic() - polled) >= POLL_SECONDS:
                    polled += elapsed
                    self._replace_hung(min(elapsed, 2 * POLL_SECONDS))  # time spent suspended does not count
                    self.waiting.extend(self.elsewhere)
                    self.elsewhere.clear()
            for worker in self.running:
                worker.stop()
            while self.running and time.monotonic() < self.stop.deadline:
                self._handle_next_event()
        finally:
            for worker in (*self.running, *self.idle):
                worker.kill()

    def _start_one(self, device: Device) -> bool:
        """Whether it took a trial off the queue."""
        if not self.waiting or self.stop():
            return False
        ticket = self.waiting[0]
        share = 1 if ticket.alone else device.share(ticket.job, self.peak_memory.get(ticket.shape))
        if share + sum(other.share for worker, other in self.running.items() if worker.device is device) > 1.001:
            return False
        self.waiting.popleft()
        if is_claimed(self.policy.folder(ticket.job)):
            self.elsewhere.append(ticket)
            return True
        if self._finish(ticket):
            return True
        worker = self._worker_on(device, ticket.alone)
        ticket.share, ticket.silence = share, -START_SECONDS
        self.running[worker] = ticket
        worker.give(self.make_order(ticket.job, device, ticket.graph))
        return True

    def _worker_on(self, device: Device, alone: bool) -> WorkerProcess:
        for worker in [worker for worker in reversed(self.idle) if worker.device is device]:
            self.idle.remove(worker)
            if not alone:
                return worker
            worker.kill()  # though idle, it holds on to its data
        return self.spawn(device, self.events)

    def _handle_next_event(self) -> None:
        with suppress(queue.Empty):
            self._handle(*self.events.get(timeout=POLL_SECONDS))

    def _handle(self, worker: WorkerProcess, event: str, detail: Any) -> None:
        if worker not in self.running:
            if worker in self.idle:
                self.idle.remove(worker)
        elif event == "tick":
            self.running[worker].silence = 0
            self.observer.advanced(self.running[worker].job, detail)
        elif event == "exited":
            ticket = self.running.pop(worker)
            ticket.alone |= detail == KILLED  # how the system deals with a lack of memory
            self._crashed(ticket, _describe_exit(detail))
        else:
            self._ended(worker, detail)

    def _ended(self, worker: WorkerProcess, ending: Ending) -> None:
        ticket = self.running.pop(worker)
        self.idle.append(worker)
        if ending == "disk-full":
            raise DiskFull(self.policy)
        if ending == "claimed":
            self.elsewhere.append(ticket)
            return
        if ending == "recorded":
            status = self._finish(ticket)
            if status is None:  # a newer run is retrying it
                self.elsewhere.append(ticket)
            if status != "failed" or worker.device.gpu is None:  # a CUDA error spoils the process for good
                return
        worker.kill()
        self.idle.remove(worker)
        if ending == "out-of-memory" and ticket.alone:
            self._give_up(ticket, OUT_OF_MEMORY)
        elif ending == "out-of-memory":
            ticket.alone = True
            self._retry(ticket, "out of memory, so it gets the device to itself")
        elif ending == "capture-failed":
            ticket.graph = False
            self._retry(ticket, "its step could not be captured, so it runs without a CUDA graph")
        elif ending == "stopped":
            self.waiting.appendleft(ticket)

    def _replace_hung(self, elapsed: float) -> None:
        for worker, ticket in list(self.running.items()):
            ticket.silence += elapsed
            if ticket.silence < self.policy.hang_seconds:
                continue
            if missing_features(ticket.job, self.make_order(ticket.job, worker.device).runtime):
                ticket.silence = -START_SECONDS  # it is waiting for the process that computes them
                continue
            worker.kill()
            self._crashed(self.running.pop(worker), f"its worker hung for {self.policy.hang_seconds:g} s")

    def _crashed(self, ticket: _Ticket, cause: str) -> None:
        if self.stop():
            return
        ticket.crashes += 1
        if ticket.crashes < ATTEMPTS:
            self._retry(ticket, cause)
        else:
            self._give_up(ticket, f"{cause}, in the last of {ATTEMPTS} attempts")

    def _retry(self, ticket: _Ticket, cause: str) -> None:
        log_note(ticket.job, self.policy, f"Retrying: {cause}.")
        self.observer.retrying(ticket.job, cause)
        self.waiting.appendleft(ticket)

    def _give_up(self, ticket: _Ticket, reason: str) -> None:
        log_note(ticket.job, self.policy, f"Failed: {reason}.")
        record_failure(ticket.job, self.policy, reason)
        if not self._finish(ticket):
            self.elsewhere.append(ticket)

    def _finish(self, ticket: _Ticket) -> str | None:
        """Report the trial's result and return its status, if it has one."""
        if (result := self.policy.settled_result(ticket.job)) is None:
            return None
        self.peak_memory[ticket.shape] = max(result.peak_memory, self.peak_memory.get(ticket.shape, 0))
        self.observer.finished(ticket.job, result)
        return result.status


def _describe_exit(status: int) -> str:
    if status == KILLED:
        return "its worker was killed, as happens when memory runs out"
    return f"its worker died ({signal.strsignal(-status)})" if status < 0 else f"its worker exited with status {status}"
