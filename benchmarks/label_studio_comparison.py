"""A comparison with a real Label Studio, whose executable `LABEL_STUDIO` names. Needs FUSeg.

It times the push against a plain SDK loop, the brush encoding, and the operations that both tools
have: start-up, import, a verdict with the next task, and export.
"""

import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from label_studio_sdk import LabelStudio
from label_studio_sdk.converter import brush as sdk_brush

from annotator.datasets.importing import import_folder
from annotator.formats import label_studio_rle
from annotator.formats.label_studio import build_labelling_config
from annotator.labelstudio import sync_label_studio
from annotator.projects.repository import create_project
from annotator.storage.home import Home
from benchmarks.common import DATA_DIRECTORY, read_image, time_call
from tests.label_studio import TOKEN, LabelStudioServer, run_label_studio
from tests.reviewer import ReviewClient
from tests.support import add_photos, publish_masks, run_command, run_server

PHOTO_COUNT = 1000
VERDICT_COUNTS = (300, 650)  # an export follows each batch of verdicts


def print_comparison(
    title: str, annotator_time: float, label_studio_time: float, unit: str = "s"
) -> None:
    print(
        f"{title}: {annotator_time:.2f} {unit} against {label_studio_time:.2f} {unit}, "
        f"{label_studio_time / annotator_time:.1f}×",
        flush=True,
    )


def write_photos(directory: Path) -> dict[str, np.ndarray]:
    """Write FUSeg's photos, each shifted so that none is a duplicate. Return masks by name."""
    sources = sorted((DATA_DIRECTORY / "fuseg/pool/images").iterdir())
    masks = {}
    directory.mkdir()
    for index in range(PHOTO_COUNT):
        path = sources[index % len(sources)]
        name = f"{index:04}.jpg"
        mask = read_image(
            DATA_DIRECTORY / "fuseg/pool/masks" / f"{path.stem}.png", cv2.IMREAD_GRAYSCALE
        )
        cv2.imwrite(directory / name, np.roll(read_image(path), index % 31 + index // 31, 1))
        masks[name] = np.roll(mask > 127, index % 31 + index // 31, 1).view(np.uint8)
    return masks


def time_encoder(encode: Callable[[np.ndarray], object], masks: list[np.ndarray]) -> float:
    """Return the best time of three, in milliseconds per mask."""
    seconds = min(timeit.repeat(lambda: list(map(encode, masks)), number=1, repeat=3))
    return 1000 * seconds / len(masks)


def compare_brush_encoding(masks: list[np.ndarray]) -> None:
    for size in [(512, 512), (1440, 1080), (4032, 3024)]:
        binary_masks = [cv2.resize(mask * 255, size) > 127 for mask in masks[:10]]
        byte_masks = [mask * np.uint8(255) for mask in binary_masks]
        assert np.array_equal(
            sdk_brush.decode_rle(label_studio_rle.encode_mask(binary_masks[0]))[3::4],
            byte_masks[0].ravel(),
        )
        annotator_time = time_encoder(label_studio_rle.encode_mask, binary_masks)
        label_studio_time = time_encoder(sdk_brush.mask2rle, byte_masks)
        print_comparison(
            f"Encoding a brush of {size[0]}×{size[1]}",
            annotator_time,
            label_studio_time,
            "ms",
        )


def push_with_sdk(
    server: LabelStudioServer, photos: Path, masks: dict[str, np.ndarray]
) -> tuple[int, float]:
    """Upload 100 photos per request. Return the project's id, and the seconds of uploading."""
    client = LabelStudio(base_url=server.url, api_key=TOKEN)
    project = client.projects.create(
        title="SDK", label_config=build_labelling_config(["wound"], ["Whole"])
    ).id
    assert project is not None
    start_time = time.perf_counter()
    for names in batched(masks, 100, strict=False):
        files = {name: (name, (photos / name).read_bytes()) for name in names}
        server.http.post(f"/api/projects/{project}/import", files=files).raise_for_status()
    upload_seconds = time.perf_counter() - start_time
    page = {"project": project, "page_size": 500, "include": "id,data"}
    pages = (
        server.call_api("GET", "tasks/", page=index + 1, **page)
        for index in range(PHOTO_COUNT // 500)
    )
    for task in (task for response in pages for task in response["tasks"]):
        mask = masks[task["data"]["image"][-8:]]
        value = {"format": "rle", "rle": sdk_brush.mask2rle(255 * mask), "brushlabels": ["wound"]}
        region = {"type": "brushlabels", "from_name": "brush", "to_name": "image", "value": value}
        region |= {"original_width": mask.shape[1], "original_height": mask.shape[0]}
        client.predictions.create(task=task["id"], result=[region], model_version="1")
    client.projects.update(project, model_version="1")
    return project, upload_seconds


def compare_verdicts(
    server: LabelStudioServer, remote_id: int, reviewer: ReviewClient, count: int
) -> None:
    """Interleave the two tools' verdicts, so that both run under the same load."""
    task = server.call_api("GET", f"projects/{remote_id}/next/")
    annotator_ms = []
    label_studio_ms = []
    for _ in range(count):
        annotator_ms.append(1000 * time_call(reviewer.submit_verdict))
        start_time = time.perf_counter()
        server.submit_annotation(task, "accept")
        task = server.call_api("GET", f"projects/{remote_id}/next/")
        label_studio_ms.append(1000 * (time.perf_counter() - start_time))
    for statistic in (statistics.median, statistics.mean):
        title = f"A verdict and the next, {statistic.__name__}"
        print_comparison(title, statistic(annotator_ms), statistic(label_studio_ms), "ms")


def compare_exports(
    server: LabelStudioServer, remote_id: int, reviewer: ReviewClient, home: Home, mask_count: int
) -> None:
    """annotator's export includes the photos; Label Studio's has only the masks."""
    path = f"/api/projects/{remote_id}/export?exportType=BRUSH_TO_PNG"
    label_studio_time = time_call(lambda: server.http.get(path).raise_for_status(), 3)
    download = partial(reviewer.download, "export")
    print_comparison(
        f"Exporting {mask_count} masks, as a download", time_call(download, 3), label_studio_time
    )
    export = partial(
        run_command, "export", home.directory.with_name(f"{mask_count}"), "--home", home.directory
    )
    print_comparison("The same, by command", time_call(export), label_studio_time)


def main(work_directory: Path) -> None:
    masks = write_photos(photos := work_directory / "photos")
    home = Home.create(work_directory / "home")
    project = create_project(home, "wounds")
    home_option = ("--home", home.directory)
    compare_brush_encoding(list(masks.values()))
    with run_label_studio(os.environ["LABEL_STUDIO"], work_directory):
        pass  # the first start creates its database
    start_time = time.perf_counter()
    with run_label_studio(os.environ["LABEL_STUDIO"], work_directory) as server:
        label_studio_time = time.perf_counter() - start_time
        start_time = time.perf_counter()
        with run_server("serve", "--port=0", *home_option):
            print_comparison("Start-up", time.perf_counter() - start_time, label_studio_time)
        import_seconds = time_call(lambda: run_command("import", photos, *home_option))
        add_photos(home, project, [0], masks=True)
        publish_masks(home, project, lambda image: masks[image.name])
        annotator_time = time_call(lambda: sync_label_studio(home, project, server.url, TOKEN))
        start_time = time.perf_counter()
        remote_id, upload_seconds = push_with_sdk(server, photos, masks)
        print_comparison(
            f"Pushing {PHOTO_COUNT} photos with masks",
            annotator_time,
            time.perf_counter() - start_time,
        )
        print_comparison(
            f"Importing {PHOTO_COUNT} photos, by command", import_seconds, upload_seconds
        )
        empty_home = Home.create(work_directory / "fresh")
        call = partial(import_folder, empty_home, create_project(empty_home, "wounds"), photos)
        print_comparison("The same, from Python", time_call(call), upload_seconds)
        start_time = time.perf_counter()
        report = sync_label_studio(home, project, server.url, TOKEN)
        print(f"Nothing new: {report.requests} requests, {time.perf_counter() - start_time:.1f} s")
        synced_id = int(str(report.address).rpartition("/")[2])
        server.submit_annotation(server.call_api("GET", f"projects/{synced_id}/next/"), "accept")
        start_time = time.perf_counter()
        report = sync_label_studio(home, project, server.url, TOKEN)
        seconds = time.perf_counter() - start_time
        print(f"{report.summary()} {report.requests} requests, {seconds:.1f} s")
        with run_server("serve", "--port=0", *home_option) as sign_in_url:
            reviewer = ReviewClient(sign_in_url)
            for count in VERDICT_COUNTS:
                compare_verdicts(server, remote_id, reviewer, count)
                compare_exports(server, remote_id, reviewer, home, len(reviewer.confirmed_keys))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
