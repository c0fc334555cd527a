"""The coordinator's handle on a worker process."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from dabench.data.cache import cache_folder
from dabench.execution.devices import Device
from dabench.execution.orders import Order

Events = queue.SimpleQueue[tuple["WorkerProcess", str, Any]]


def worker_environment(device: Device) -> dict[str, str]:
    defaults = {
        # glibc would hand each large tensor back to the kernel, and fault it in again at the next step.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**34),
        "OPENBLAS_NUM_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "compiled"),
    }
    fixed = {
        "CUDA_VISIBLE_DEVICES": device.gpu or "",
        "DABENCH_CACHE": str(cache_folder()),
        "HF_HUB_OFFLINE": "1",  # the coordinator has fetched the weights
        "PYTHONHASHSEED": "0",
    }
    return defaults | dict(os.environ) | fixed


class WorkerProcess:
    """Puts ("tick", step), ("ended", ending) and finally ("exited", status) on `events`."""

    def __init__(self, device: Device, events: Events) -> None:
        self.device = device
        # Not multiprocessing, which would import the user's script again.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "dabench.execution.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=worker_environment(device),
        )
        self._send(sys.path)
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def give(self, order: Order) -> None:
        self._send(pickle.dumps(order))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _send(self, message: object) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # its death arrives as an event
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()

    def _listen(self, events: Events) -> None:
        assert self.process.stdout
        with suppress(EOFError, pickle.UnpicklingError, OSError), self.process:
            while True:
                event, detail = pickle.load(self.process.stdout)
                events.put((self, event, detail))
        events.put((self, "exited", self.process.wait()))
