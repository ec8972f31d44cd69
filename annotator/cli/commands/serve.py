"""`serve`, `worker` and `demo`."""

import signal
import sys
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.common import HomeOption, show_progress

if TYPE_CHECKING:
    from annotator.jobs.records import Job
    from annotator.storage.home import Home
    from annotator.storage.models import Project

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
Browser = Annotated[bool, typer.Option(help="Open the link in a browser.")]


def serve(
    host: Annotated[
        str | None, typer.Option(help="Else 127.0.0.1, or with --tablet every address.")
    ] = None,
    port: Port = 8765,
    tablet: Annotated[
        bool, typer.Option("--tablet", help="Serve the local network over HTTPS, with a QR code.")
    ] = False,
    public_url: Annotated[
        str | None, typer.Option(help="The address of an HTTPS proxy in front of this server.")
    ] = None,
    worker: Annotated[
        bool, typer.Option("--worker", help="Leave all model jobs to `annotator worker`.")
    ] = False,
    browser: Browser = False,
    home: HomeOption = None,
) -> None:
    """Serve the review and project pages, and print a link that signs you in."""
    from annotator.storage.home import Home

    _run_server(Home(home), host, port, browser, tablet, public_url, worker)


def worker(
    processes: Annotated[int, typer.Option(min=1, max=64, help="For a round: one a GPU.")] = 1,
    home: HomeOption = None,
) -> None:
    """Run the rounds and proposal jobs of a server on another machine."""
    from annotator.rounds.dependencies import require_train_extra
    from annotator.rounds.worker import ModelWorker
    from annotator.storage.home import Home

    opened = Home(home)
    require_train_extra()
    print("Waiting for rounds. Ctrl+C stops the worker.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that it stops its round too
    ModelWorker(opened, processes, _print_outcome).run_forever()


def _print_outcome(project: Project, job: Job) -> None:
    print(f"{project.name}: {job.kind} {job.status}. {job.message}".rstrip())


def demo(
    home: Annotated[Path, typer.Option(help="The demo's own folder.")] = Path("annotator-demo"),
    port: Port = 8766,
    browser: Browser = True,
) -> None:
    """Make a sample home from generated photos, run a round, and open the review page."""
    from annotator.cli.demo_data import create_demo

    with show_progress() as progress:
        opened, photos = create_demo(home, progress)
    print(f"The demo is in {opened.directory}. Its photos are generated and its cubes simulated.")
    _run_server(opened, "127.0.0.1", port, browser, query_suffix=f"&project={photos.id}")


def _run_server(
    home: Home,
    host: str | None,
    port: int,
    browser: bool,
    tablet: bool = False,
    public_url: str | None = None,
    by_worker: bool = False,
    query_suffix: str = "",
) -> None:
    from annotator.web.certificate import get_ca_path
    from annotator.web.server import open_server

    with open_server(home, host, port, tablet, public_url, by_worker) as serving:
        if serving.fingerprint:
            import segno

            segno.make(serving.sign_in_url).terminal(compact=True)
            print("The code and the link sign you in as the home's owner: keep them to yourself.")
            print("A browser will warn once of this home's own certificate. Its SHA-256 is:")
            print(serving.fingerprint)
            print(f"To end the warning, install and trust {get_ca_path(home)} on the device.")
        print(f"Sign in at {serving.sign_in_url}{query_suffix}\nCtrl+C stops the server.")
        if browser:  # a text browser would not return
            threading.Thread(
                target=webbrowser.open, args=[serving.sign_in_url + query_suffix], daemon=True
            ).start()
        serving.server.serve()
