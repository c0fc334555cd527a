"""A worker process: orders come in on standard input, and events go out on standard output."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
from typing import BinaryIO

TICK_SECONDS = 0.25


def main() -> None:
    # Taken over before any plugin's code can print or read.
    orders, events = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    stop = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the coordinator decides what Ctrl-C means
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    sys.path[:] = pickle.load(orders)
    threading.Thread(target=_receive, args=(orders, inbox), daemon=True).start()

    from dabench.execution.trial_run import run_trial

    last_tick = 0.0

    def send(*event: object) -> None:
        pickle.dump(event, events)
        events.flush()

    def tick(step: int) -> None:
        nonlocal last_tick
        if time.monotonic() - last_tick > TICK_SECONDS:
            last_tick = time.monotonic()
            send("tick", step)

    while not stop.is_set():
        order = pickle.loads(inbox.get())
        folder = order.policy.folder(order.job)
        folder.path.mkdir(parents=True, exist_ok=True)
        with folder.log.open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        send("ended", run_trial(order, tick, stop.is_set))


def _receive(orders: BinaryIO, inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(pickle.load(orders))
    finally:
        os._exit(0)  # the pipe closes when the coordinator ends, however it ends


if __name__ == "__main__":
    main()
