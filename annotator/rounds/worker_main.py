"""The entry point of a server's own model worker: HOME SERVER_PROCESS_ID."""

import signal
import sys
import threading
from contextlib import suppress

from annotator.rounds.worker import ModelWorker
from annotator.rounds.worker_process import exit_with_process
from annotator.storage.home import Home


def main(home_directory: str, server_process_id: str) -> None:
    threading.Thread(target=exit_with_process, args=[int(server_process_id)], daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that its job is queued again
    with suppress(KeyboardInterrupt):  # Ctrl+C reaches the server's children too
        ModelWorker(Home(home_directory)).run_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
