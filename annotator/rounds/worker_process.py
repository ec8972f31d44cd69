"""Keep a model worker running beside a server, in a process of its own."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from annotator.storage.home import Home

_RESTART_DELAY_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 2


def exit_with_process(process_id: int) -> None:
    """Exit this process when `process_id` ends: a parent that is killed cannot stop its child."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(process_id)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(0)


@contextmanager
def supervise_worker(home: Home) -> Iterator[None]:
    """Run a worker during the block, and restart it if it dies. A job that is cut off resumes."""
    # -P: a directory named `annotator` in the working directory must not be imported.
    command = [
        sys.executable,
        "-P",
        "-m",
        "annotator.rounds.worker_main",
        str(home.directory),
        str(os.getpid()),
    ]
    stopped, mutex = threading.Event(), threading.Lock()
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def restart_until_stopped() -> None:
        nonlocal process
        while not stopped.wait(_RESTART_DELAY_SECONDS):
            with mutex:
                if process.poll() is not None and not stopped.is_set():
                    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    threading.Thread(target=restart_until_stopped, daemon=True).start()
    try:
        yield
    finally:
        with mutex:
            stopped.set()
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SHUTDOWN_TIMEOUT_SECONDS)
            process.kill()
            process.wait()
