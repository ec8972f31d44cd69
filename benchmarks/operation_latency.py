"""The time of every command, page and Python call on generated photos, with lower bounds.

Name workloads to run only those: `python -m benchmarks.operation_latency phone`.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import annotator
from benchmarks.common import WORK_DIRECTORY, print_row, read_image, time_call
from benchmarks.large_photos import write_large_photos
from benchmarks.scaling import TINY_SETTINGS
from learner.core.parallel import parallel_map
from learner.core.settings import QuickSettings
from learner.networks.frozen_vit import PATCH_SIZE, get_frozen_vit
from learner.runtime.device import select_device
from tests.reviewer import ReviewClient
from tests.support import run_command, run_server, to_cli_options

Timings = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Workload:
    photo_count: int
    mask_count: int
    size: tuple[int, int]
    class_count: int = 1
    settings: dict[str, int] = field(default_factory=dict)


WORKLOADS = {
    "small": Workload(40, 10, (640, 480)),
    "phone": Workload(60, 20, (4032, 3024), class_count=3),
    "many": Workload(2000, 1000, (640, 480), settings=TINY_SETTINGS),  # isolates the overhead
}
LIBRARIES = {
    "`--help`": "typer",
    "`status`": "typer, pydantic.main, filelock, sqlalchemy.orm, sqlalchemy.dialects.sqlite",
    "a model": "timm",
}
PAGES = ["", "plots/dice.svg", "review", "gallery", "team", "adjudication", "upload", "photos/1"]
PAGES += [f"photos/1/{view}" for view in ("thumbnail", "preview", "full")]
DOWNLOADS = ["audit", "measurements", "report", "export"]


def time_lower_bounds(photos: Path, work_directory: Path, workload: Workload) -> Timings:
    for name, libraries in LIBRARIES.items():
        import_libraries = partial(
            subprocess.check_call, [sys.executable, "-c", f"import {libraries}"]
        )
        yield (
            f"lower bound: loading the libraries of {name}",
            time_call(import_libraries, 7 if "," in libraries else 3),
        )
    files = sorted(photos.iterdir())
    yield (
        "lower bound: copying the files",
        time_call(lambda: shutil.copytree(photos, work_directory / "copy")),
    )
    decode = partial(parallel_map, lambda path: read_image(path).shape)
    yield "lower bound: decoding them", time_call(lambda: list(decode(files)))
    if not workload.settings:
        device = select_device()
        encoder = get_frozen_vit(QuickSettings.model_validate({}).frozen_encoder, device)
        image = cv2.resize(read_image(files[0]), (32 * PATCH_SIZE, 24 * PATCH_SIZE))
        images: list[np.ndarray] = [image[None]] * workload.photo_count
        yield (
            "lower bound: encoding each once",
            time_call(lambda: len(list(device.map(encoder, images)))),
        )


def time_commands(photos: Path, work_directory: Path, workload: Workload) -> Timings:
    def time_command(
        title: str, *extra_arguments: object, repeat_count: int = 1
    ) -> tuple[str, float]:
        arguments = [*title.split(), *extra_arguments]
        return f"`{title}`", time_call(
            lambda: run_command(*arguments, cwd=work_directory), repeat_count
        )

    yield time_command("--help", repeat_count=7)
    yield time_command("init", "latency", "--classes", ",".join("abc"[: workload.class_count]))
    yield time_command("import", photos)
    yield "`import` again", time_command("import", photos)[1]
    yield time_command("round next", *to_cli_options(workload.settings))
    yield time_command("status", repeat_count=7)
    yield time_command("round list")
    for format_name in ("deepskin", "coco", "labelme", "label-studio", "nnunet"):
        yield time_command(f"export --format {format_name}", format_name)
    yield time_command("predict", photos, "--out", "predicted")
    yield time_command("measure")
    yield time_command("report")
    yield time_command("review agreement")
    yield time_command("backup", "backup")
    yield time_command("check")
    yield time_command("restore", "backup", "--home", "restored")
    yield time_command("clean", "--home", "restored")


def time_pages(work_directory: Path) -> Timings:
    with run_server(
        "serve", "--port=0", "--home", work_directory / "annotator-home"
    ) as sign_in_url:
        reviewer = ReviewClient(sign_in_url)
        for path in PAGES:
            request = partial(reviewer.send_request, "GET", f"/projects/1/{path}")
            yield f"page /{path}", time_call(request, 5)
        for kind in DOWNLOADS:
            yield f"page: the {kind} job", time_call(partial(reviewer.download, kind), 1)
        yield "page: a verdict", time_call(reviewer.submit_verdict, 15)
        assert len(reviewer.confirmed_keys) == 15


def time_python_calls(photos: Path, work_directory: Path) -> Timings:
    home = annotator.Home(work_directory / "annotator-home")
    project = annotator.find_project(home)
    empty_home = annotator.Home.create(work_directory / "empty")
    empty_project = annotator.create_project(empty_home, "empty", classes=project.classes)
    # Each `partial` resolves its lazily imported function before the timing starts.
    import_photos = partial(annotator.import_folder, empty_home, empty_project, photos)
    get_status = partial(annotator.project_status, home, project)
    export_labels = partial(annotator.export_folder, home, project, work_directory / "exported")
    yield "`import_folder`", time_call(import_photos)
    yield "`project_status`", time_call(get_status, 5)
    yield "`export_folder`", time_call(export_labels)
    model = annotator.load_model(home, project)
    yield "`Model.predict`, one file", time_call(lambda: model.predict(photos / "0.jpg"), 5)


def time_workload(name: str) -> Timings:
    workload = WORKLOADS[name]
    photos = WORK_DIRECTORY / "latency" / name
    work_directory = WORK_DIRECTORY / "latency" / "scratch"
    shutil.rmtree(work_directory, ignore_errors=True)
    work_directory.mkdir(parents=True)
    if not photos.exists():
        write_large_photos(
            work_directory / "new",
            workload.photo_count,
            workload.mask_count,
            workload.size,
            workload.class_count,
        )
        (work_directory / "new").rename(photos)
    yield from time_lower_bounds(photos, work_directory, workload)
    yield from time_commands(photos, work_directory, workload)
    yield from time_pages(work_directory)
    yield from time_python_calls(photos, work_directory)


if __name__ == "__main__":
    times: dict[str, dict[str, float]] = {}
    for workload_name in (names := sys.argv[1:] or list(WORKLOADS)):
        for operation, seconds in time_workload(workload_name):
            print(f"{workload_name}: {operation}: {seconds:.3f} s", file=sys.stderr, flush=True)
            times.setdefault(operation, {})[workload_name] = seconds
    print_row(["seconds", *names])
    for operation, row in times.items():
        print_row([operation, *(f"{row[name]:.3g}" if name in row else "" for name in names)])
