import cv2
import numpy as np
import pytest

from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import import_folder
from annotator.projects.repository import create_project
from annotator.projects.splits import has_human_label
from annotator.review.editing import operations
from annotator.review.editing.sam_client import SamClient, SamUnavailableError
from annotator.review.manual_annotation import enqueue_seed_images
from annotator.review.verdicts import StaleMaskError
from annotator.rounds.records import list_rounds
from annotator.utils.errors import InvalidValueError, NotFoundError
from learner.metrics.segmentation import compute_mask_dice
from learner.ops.mask_editing import get_bounding_box
from tests.annotator.review.helpers import edit_mask
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)

LARGE_SIZE = (2400, 1800)
TRIANGLE = [(40, 40), (80, 40), (40, 80)]


@pytest.fixture
def sam_client(home):
    with SamClient(home) as sam_client:
        yield sam_client


def queue_proposal(home, project, mask_for=None, size=(128, 96)):
    add_photos(home, project, [3], size=size)
    if mask_for:
        add_photos(home, project, [0], masks=True)
        publish_masks(home, project, mask_for)
    else:
        enqueue_seed_images(home, project)
    return list_queue(home, project)[0]


def test_box_and_click_segment_small_wound_in_large_photo(home, project, sam_client):
    blank_proposal = queue_proposal(home, project, size=LARGE_SIZE)
    expected_mask = generate_sample(3, LARGE_SIZE)[1]
    expected_mask = (cv2.connectedComponents(expected_mask)[1] == 1).view(np.uint8)
    left, top, right, bottom = get_bounding_box(expected_mask)
    click = operations.Click(point=((left + right) / 2, (top + bottom) / 2))
    assert (
        compute_mask_dice(
            edit_mask(sam_client, project, blank_proposal, click)[1],
            expected_mask,
        )
        > 0.8
    )

    box = operations.Box(corners=((right + 9, top - 9), (left, bottom)))
    sha256, mask, _ = edit_mask(sam_client, project, blank_proposal, box)
    assert compute_mask_dice(mask, expected_mask) > 0.93
    assert get_labels(home, project) == {}
    judge_proposal(home, project, blank_proposal, "accept", mask=sha256)
    image = get_images(home, project)["p3.png"]
    assert (image.label.mask.origin, image.label.mask.tools, has_human_label(image)) == (
        "boxed",
        ["box"],
        True,
    )


def test_box_fails_and_polygon_works_without_weights(
    home, project, sam_client, monkeypatch, tmp_path
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "no models"))
    blank_proposal = queue_proposal(home, project)
    with pytest.raises(SamUnavailableError, match=r"/sam2\.1-hiera-tiny"):
        edit_mask(sam_client, project, blank_proposal, operations.Box(corners=TRIANGLE[1:]))
    _, mask, _ = edit_mask(sam_client, project, blank_proposal, operations.Polygon(points=TRIANGLE))
    assert np.count_nonzero(mask) == pytest.approx(800, rel=0.1)


def test_accepted_repair_is_label_but_not_ground_truth(home, project, sam_client, tmp_path):
    proposal = queue_proposal(home, project, make_square_masker(10))
    sha256 = proposal.mask.sha256
    for gesture in [
        operations.Polygon(points=TRIANGLE),
        operations.Click(point=(21, 15), tolerance=3),
    ]:
        sha256, mask, _ = edit_mask(sam_client, project, proposal, gesture, sha256)
    assert get_bounding_box(mask)[:2] == (40, 40)
    judge_proposal(home, project, proposal, "accept", mask=sha256)
    assert np.array_equal(get_labels(home, project)["p3.png"], mask)
    [summary] = list_rounds(home, project)
    assert (summary.corrected, summary.acceptance_rate) == (1, 0)

    export_folder(home, project, tmp_path / "out")
    assert '"polygon",\n' in (tmp_path / "out/manifest.json").read_text()
    imported_project = create_project(home, "again")
    import_folder(home, imported_project, tmp_path / "out")
    for checked_project in (project, imported_project):
        image = get_images(home, checked_project)["p3.png"]
        assert (image.label.mask.origin, has_human_label(image)) == ("corrected", False)


def test_click_relabels_one_region(home, burn_project, sam_client):
    proposal = queue_proposal(
        home,
        burn_project,
        lambda image: make_square_masker(10)(image) + make_square_masker(10, 30)(image),
    )
    click = operations.Click(point=(15, 15), class_id=3)
    _, mask, _ = edit_mask(sam_client, burn_project, proposal, click)
    assert np.bincount(mask.ravel())[1:].tolist() == [100, 0, 100]


@pytest.mark.parametrize(
    ("gesture", "error_class", "expected_fields"),
    [
        (
            operations.Polygon(points=TRIANGLE, class_id=2),
            NotFoundError,
            {"resource": "class", "key": 2},
        ),
        (operations.Box(corners=((-9, -9), (-1, 50))), InvalidValueError, {"parameter": "corners"}),
        (operations.Click(point=(500, 5)), InvalidValueError, {"parameter": "point"}),
        (operations.Pick(index=0), NotFoundError, {"resource": "alternative", "key": 0}),
    ],
)
def test_apply_gesture_refuses_invalid_gesture(
    home, project, sam_client, gesture, error_class, expected_fields
):
    proposal = queue_proposal(home, project, make_square_masker(10))
    with pytest.raises(error_class) as error:
        edit_mask(sam_client, project, proposal, gesture)
    assert vars(error.value).items() >= expected_fields.items()


def test_gesture_and_verdict_refuse_mask_of_other_photo(home, project, sam_client):
    proposal = queue_proposal(home, project, make_square_masker(10))
    other_sha256 = get_images(home, project)["p0.png"].label.mask.sha256
    with pytest.raises(StaleMaskError):
        edit_mask(sam_client, project, proposal, operations.Resize(tool="grow"), other_sha256)
    with pytest.raises(StaleMaskError):
        judge_proposal(home, project, proposal, "accept", mask=other_sha256)
