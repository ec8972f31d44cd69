"""Child processes that start with the libraries imported."""

import multiprocessing

# A child of the fork server starts at once, so that a kill falls within the job itself.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(
    [
        "tests.crashes",
        "annotator.web.server",
        "annotator.datasets.exporting",
        "label_studio_sdk.core.client_wrapper",
        "annotator.rounds.photo_round",
        "learner.photo.quick",
        "torch._dynamo",  # which an optimiser imports
    ]
)


def start_fork_server():
    """Return once the fork server has imported the libraries."""
    process = PROCESS_CONTEXT.Process()
    process.start()
    process.join()
